#include "kube/scheduler/book.h"

#include <algorithm>

#include "base/text.h"
#include "cluster/least_waste.h"

namespace rateio::kube {
namespace {

PodKey key_of(cluster::PodId part) { return PodKey{index_of(part) / kMostParts}; }

// Where the fleet has none of them the names stay, for the reason to repeat.
std::vector<std::string> models_among(const cluster::Fleet& fleet,
                                      const std::vector<std::string>& names) {
  std::vector<std::string> models = fleet.models();
  const size_t barred =
      std::erase_if(models, [&](const std::string& model) { return !allows_model(names, model); });
  if (!models.empty()) return barred == 0 ? std::vector<std::string>() : models;
  for (const std::string& name : names) {
    // One that is also barred must not match after all.
    const bool exists = std::ranges::any_of(
        fleet.models(), [&](const std::string& model) { return equal_ignoring_case(model, name); });
    if (!exists) models.push_back(name.starts_with('!') ? "non-" + name.substr(1) : name);
  }
  return models;
}

}  // namespace

Book::Book(std::span<const NodeObject* const> nodes, std::span<const TenantObject* const> tenants,
           const cluster::Rules& rules)
    : site_(nodes),
      roster_(tenants),
      scheduler_(site_.fleet(),
                 cluster::Tenants::make(roster_.specs(), site_.fleet().models()).value(), rules,
                 std::make_unique<cluster::LeastWaste>(site_.fleet())) {}

std::vector<cluster::PodId> Book::parts_of(PodKey key) const {
  std::vector<cluster::PodId> parts;
  while (parts.size() < kMostParts && ledger().find(part_id(key, parts.size()))) {
    parts.push_back(part_id(key, parts.size()));
  }
  return parts;
}

std::vector<cluster::Pod> Book::split(PodKey key, const PodObject& pod, TenantId tenant, Class rank,
                                      bool alone) const {
  const Request& request = pod.request;
  cluster::Pod whole{.name = pod.id.text(),
                     .tenant = tenant,
                     .rank = rank,
                     .priority = request.priority,
                     .run_limit = request.run_limit};
  if (request.parts.size() > 1) {
    whole.gang = std::to_string(index_of(key));
    whole.gang_size = request.parts.size();
    whole.is_container = true;
  } else if (!alone && !request.gang.empty()) {
    whole.gang = pod.id.space + "/" + request.gang;
    whole.gang_size = request.gang_size;
  }
  std::vector<cluster::Pod> parts(std::max<size_t>(1, request.parts.size()), whole);
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i].id = part_id(key, i);
    if (request.parts.empty()) break;
    parts[i].ask = request.parts[i].ask;
    if (!request.models.empty()) parts[i].ask.models = models_among(site_.fleet(), request.models);
  }
  parts.front().ask.cpu_milli = pod.host.cpu_milli;
  parts.front().ask.host_mib = pod.host.mib();
  return parts;
}

Result<> Book::submit(PodKey key, const PodObject& pod, Time since, const NodeList& nodes,
                      bool alone) {
  const TenantId tenant = RATEIO_TRY(roster_.tenant_of(pod.id.space));
  const Class rank = RATEIO_TRY(roster_.class_for(tenant, pod.request.rank));
  for (cluster::Pod& part : split(key, pod, tenant, rank, alone)) {
    part.nodes = nodes;
    const size_t subject = std::string("pod ").size() + quote(part.name).size() + 1;
    if (const Result<> taken = scheduler_.submit(std::move(part), since); !taken) {
      end(key);
      return fail(taken.error().code, "{}", taken.error().message.substr(subject));
    }
  }
  return {};
}

bool Book::adopt(PodKey key, const PodObject& pod, const Place& place, Time started) {
  const std::optional<cluster::NodeId> node = site_.id_of(place.node);
  if (!node || place.cards.size() != pod.request.parts.size()) return false;
  const TenantId tenant = roster_.tenant_of(pod.id.space).value_or(roster_.stray());
  Class rank = pod.request.rank.value_or(Class::kBatch);
  if (tenant != roster_.stray()) rank = roster_.class_for(tenant, pod.request.rank).value_or(rank);
  const auto adopts = [&](bool alone) {
    size_t index = 0;
    for (cluster::Pod& part : split(key, pod, tenant, rank, alone)) {
      const auto grants =
          place.cards.empty() ? std::span<const Grant>() : std::span(place.cards[index++].grants);
      std::optional<cluster::Placement> placement = site_.placement_of(*node, grants, part.ask);
      if (placement) {
        placement->cpu_milli = part.ask.cpu_milli;
        placement->host_mib = part.ask.host_mib;
      }
      if (!placement || !scheduler_.adopt(std::move(part), *placement, started)) {
        end(key);
        return false;
      }
    }
    return true;
  };
  // It runs, whether or not its gang will have it.
  return adopts(false) || (!pod.request.gang.empty() && adopts(true));
}

void Book::end(PodKey key) {
  for (const cluster::PodId part : parts_of(key)) scheduler_.end(part);
}

void Book::leave(PodKey key) {
  for (const cluster::PodId part : parts_of(key)) scheduler_.leave(part);
}

Decisions Book::decide(Time now) {
  Decisions decisions;
  for (const cluster::Action& action : scheduler_.decide(now)) {
    if (const auto* evict = std::get_if<cluster::Evict>(&action)) {
      if (index_of(evict->pod) % kMostParts != 0) continue;
      decisions.ousted.emplace_back(key_of(evict->pod), key_of(evict->in_favour_of), evict->cause);
      continue;
    }
    // The containers of a pod start together.
    const auto& start = std::get<cluster::Start>(action);
    if (index_of(start.pod) % kMostParts != 0) continue;
    Placed placed{key_of(start.pod), {site_.node(start.placement.node).name}};
    for (const cluster::PodId part : parts_of(placed.pod)) {
      const cluster::Placement& placement = ledger().find(part)->placement;
      if (!placement.seats.empty()) placed.place.cards.emplace_back("", site_.grants_of(placement));
    }
    decisions.placed.push_back(std::move(placed));
  }
  return decisions;
}

std::vector<Charge> Book::charges(PodKey key) const {
  std::vector<Charge> found;
  for (const cluster::PodId part : parts_of(key)) {
    const cluster::Entry& each = *ledger().find(part);
    if (each.state == cluster::State::kWaiting) {
      found.emplace_back("", each.shape.least_charge());
    } else if (!each.placement.seats.empty()) {
      found.emplace_back(site_.fleet().models()[ledger().model_of(each.placement)],
                         each.placement.charge());
    }
  }
  return found;
}

cluster::Amount Book::charge(PodKey key) const {
  cluster::Amount sum;
  for (const Charge& each : charges(key)) sum += each.cards;
  return sum;
}

}  // namespace rateio::kube
