#include "kube/agent/survey.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "kube/agent/report.h"

namespace rateio::kube::agent {

Survey::Survey(Host host, Record& record, Duration sm_window, std::set<uint64_t> ignored_xids)
    : host_(std::move(host)),
      record_(record),
      sm_window_(sm_window),
      ignored_xids_(std::move(ignored_xids)) {}

void Survey::refresh() {
  const Result<> done = read();
  const std::string problem = done ? "" : done.error().message;
  if (!done) close();
  if (!done && problem != problem_) log::info("no cards can be seen: {}", problem);
  problem_ = problem;
}

void Survey::pause() {
  close();
  problem_ = "the agent is paused";
  for (CardReport& card : record_.cards) card.problem.clear();
}

void Survey::close() {
  boards_.clear();
  met_.clear();
  nvml_.reset();
}

Result<> Survey::read() {
  if (!nvml_) {
    driver_ = RATEIO_TRY(host_.find_driver());
    nvml_.emplace(RATEIO_TRY(device::Boards::open(driver_.nvml.c_str())));
    version_ = nvml_->driver_version().value_or("");
    log::info("driver {} is under {}", version_, driver_.root.string());
  }
  boards_ = RATEIO_TRY(nvml_->read(sm_window_));
  for (const device::Board& board : boards_) remember(board);
  for (const device::BoardFault& fault : nvml_->take_faults()) note(fault);
  return {};
}

void Survey::remember(const device::Board& board) {
  const std::string& uuid = board.card.uuid;
  if (met_.insert(uuid).second) {
    if (const Result<> listens = nvml_->listen_to(board); !listens) {
      log::warning("the Xids of card {} will be missed: {}", uuid, listens.error().message);
    }
    for (const device::Board& other : boards_) {
      if (&other == &board) continue;
      links_[std::minmax(uuid, other.card.uuid)] = link_of(nvml_->link(board, other));
    }
  }
  CardReport card = describe(board);
  if (card.mib == 0) return;
  auto known = std::ranges::find(record_.cards, uuid, &CardReport::uuid);
  if (known == record_.cards.end()) {
    if (record_.cards.size() == cluster::kMostCardsOnNode) return;
    known = record_.cards.emplace(known);
  } else if (board.reading.lost || !board.knows_instances) {
    // Its pods' assignments must still make sense to the scheduler.
    return;
  }
  card.problem = known->problem;
  *known = std::move(card);
}

void Survey::note(const device::BoardFault& fault) {
  const auto card = std::ranges::find(record_.cards, fault.uuid, &CardReport::uuid);
  if (card == record_.cards.end()) return;
  if (fault.xid) {
    ++xids_[{fault.uuid, *fault.xid}];
    if (is_application_xid(*fault.xid) || ignored_xids_.contains(*fault.xid)) return;
  }
  if (!card->problem.empty()) return;
  card->problem = fault.xid ? fmt::format("it had the fault Xid {}", *fault.xid)
                            : "it had an uncorrectable ECC error";
}

const device::Board* Survey::find(std::string_view uuid) const {
  const auto found =
      std::ranges::find_if(boards_, [&](const auto& board) { return board.card.uuid == uuid; });
  return found == boards_.end() ? nullptr : &*found;
}

Inventory Survey::inventory() const {
  Inventory inventory{.driver = version_, .cards = record_.cards};
  for (CardReport& card : inventory.cards) {
    if (const device::Board* board = find(card.uuid); board == nullptr) {
      card.problem = nvml_ ? "it is lost: the driver no longer shows it" : problem_;
    } else if (std::string problem = describe(*board).problem; !problem.empty()) {
      card.problem = std::move(problem);
    }
    std::vector<cluster::Link>& row = inventory.topology.emplace_back();
    for (const CardReport& other : inventory.cards) {
      const auto link = links_.find(std::minmax(card.uuid, other.uuid));
      row.push_back(link == links_.end() ? cluster::Link::kFar : link->second);
    }
  }
  return inventory;
}

}  // namespace rateio::kube::agent
