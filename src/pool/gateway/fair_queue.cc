#include "pool/gateway/fair_queue.h"

namespace rateio::pool::gateway {

void FairQueue::add(const Entry& entry) {
  Turns& turns = classes_[index_of(entry.work_class)];
  Flow& flow = turns.flows[entry.tenant];
  if (flow.lines.empty()) {
    // Idleness earns no credit.
    flow.turn = std::max(flow.turn, turns.now);
    turns.order.emplace(flow.turn, entry.tenant);
  }
  Line& line = flow.lines[entry.model];
  line.entries.insert(entry);
  line.work += entry.cost;
  flow.work += entry.cost;
}

void FairQueue::remove(const Entry& entry) {
  Turns& turns = classes_[index_of(entry.work_class)];
  Flow& flow = turns.flows.at(entry.tenant);
  Line& line = flow.lines.at(entry.model);
  line.entries.erase(entry);
  line.work -= entry.cost;
  flow.work -= entry.cost;
  if (line.entries.empty()) flow.lines.erase(entry.model);
  if (flow.lines.empty()) turns.order.erase({flow.turn, entry.tenant});
}

const FairQueue::Entry* FairQueue::first_of(const Turns& turns,
                                            const std::function<bool(const Entry&)>& can_go) {
  for (const auto& [turn, tenant] : turns.order) {
    const Entry* first = nullptr;
    for (const auto& [model, line] : turns.flows.at(tenant).lines) {
      const Entry& head = *line.entries.begin();
      if ((first == nullptr || head < *first) && can_go(head)) first = &head;
    }
    if (first != nullptr) return first;
  }
  return nullptr;
}

std::optional<FairQueue::Entry> FairQueue::take(const std::function<bool(const Entry&)>& can_go) {
  const Entry* first = nullptr;
  for (const bool is_owed : {true, false}) {
    for (const Turns& turns : classes_) {
      if (first == nullptr && (turns.owed > Duration::zero()) == is_owed) {
        first = first_of(turns, can_go);
      }
    }
  }
  if (first == nullptr) return std::nullopt;
  const Entry entry = *first;
  remove(entry);
  Turns& own = classes_[index_of(entry.work_class)];
  own.now = std::max(own.now, own.flows.at(entry.tenant).turn);
  charge(entry, entry.cost);
  for (size_t index = 0; index < kClassCount; ++index) {
    Turns& turns = classes_[index];
    turns.owed = turns.order.empty() ? Duration() : turns.owed + scaled(entry.cost, floor_[index]);
  }
  // A class that was served for want of others runs up no debt.
  own.owed = std::max(own.owed - entry.cost, -entry.cost);
  return entry;
}

void FairQueue::charge(const Entry& of, Duration time) {
  Turns& turns = classes_[index_of(of.work_class)];
  Flow& flow = turns.flows[of.tenant];
  const bool is_waiting = turns.order.erase({flow.turn, of.tenant}) > 0;
  flow.turn += to_seconds(time) / shares_[index_of(of.tenant)];
  if (is_waiting) turns.order.emplace(flow.turn, of.tenant);
}

bool FairQueue::empty() const {
  return std::ranges::all_of(classes_, [](const Turns& turns) { return turns.order.empty(); });
}

size_t FairQueue::count_like(const Entry& entry) const {
  const auto& flows = classes_[index_of(entry.work_class)].flows;
  const auto flow = flows.find(entry.tenant);
  if (flow == flows.end()) return 0;
  const auto line = flow->second.lines.find(entry.model);
  return line == flow->second.lines.end() ? 0 : line->second.entries.size();
}

Duration FairQueue::work_before(const Entry& entry) const {
  if (count_like(entry) == 0) return {};
  const Turns& turns = classes_[index_of(entry.work_class)];
  const Line& line = turns.flows.at(entry.tenant).lines.at(entry.model);
  // It passes some of the line, and counting them would take too long.
  if (entry.priority < line.entries.rbegin()->priority) return {};
  Duration work{};
  for (const auto& [turn, tenant] : turns.order) {
    const double ratio = shares_[index_of(tenant)] / shares_[index_of(entry.tenant)];
    work += std::min(turns.flows.at(tenant).work, scaled(line.work, ratio));
  }
  return work;
}

}  // namespace rateio::pool::gateway
