#include "cluster/attempt.h"

#include <algorithm>
#include <numeric>

namespace rateio::cluster {
namespace {

// How often a gang of unlike pods is tried, with the one that failed going first.
constexpr size_t kMostGangOrders = 4;

bool has_room_for(Ledger& ledger, TenantId tenant, std::span<Entry* const> pods) {
  const Fleet& fleet = ledger.plan();
  Trial trial(ledger);
  return std::ranges::all_of(pods, [&](const Entry* entry) {
    for (size_t kind = 0; kind < fleet.kinds().size(); ++kind) {
      const Cut* cut = entry->shape.cut_for(kind);
      const uint16_t model = fleet.kinds()[kind].model;
      if (cut && ledger.planned_use().covers(tenant, model, cut->charge * entry->shape.cards)) {
        if (entry != pods.back()) {
          trial.charge(entry->pod.tenant, model, cut->charge * entry->shape.cards);
        }
        return true;
      }
    }
    return entry->shape.cards == 0;
  });
}

class JobPlacer {
 public:
  JobPlacer(Ledger& ledger, const Packer& packer, const Attempt& attempt, bool only_settled)
      : ledger_(ledger), packer_(packer), attempt_(attempt), only_settled_(only_settled) {}

  std::vector<Placement> run() {
    const Fleet& fleet = ledger_.plan();
    if (attempt_.pods.size() > 1) find_cheap_models();
    // A pod that rejoins its gang goes near the others instead.
    if (attempt_.pods.size() == 1 || attempt_.pods.size() < attempt_.job->members.size()) {
      return within(fleet.ids());
    }
    if (!place_one(*attempt_.pods.front(), fleet.ids(), {}, std::nullopt)) return {};
    for (size_t distance = 0; distance < (attempt_.needs_one_node() ? 1 : kDistances); ++distance) {
      // With no racks or no zones, a distance adds nothing to the one before.
      if (distance > 0 && fleet.domains(distance).size() == fleet.domains(distance - 1).size()) {
        continue;
      }
      for (const auto& [room, domain] : roomy_domains(distance)) {
        std::vector<Placement> found = within(fleet.domains(distance)[domain]);
        if (!found.empty()) return found;
      }
    }
    return {};
  }

 private:
  // Those with enough free in all, from the fullest.
  std::vector<std::pair<uint64_t, size_t>> roomy_domains(size_t distance) const {
    uint64_t wanted_room = 0;
    uint64_t wanted_cpu = 0;
    for (const Entry* entry : attempt_.pods) {
      const auto& ways = entry->shape.ways;
      if (ways.empty()) return {};
      wanted_room += uint64_t{entry->shape.cards} *
                     std::ranges::min_element(ways, {}, &Way::least_room)->least_room;
      wanted_cpu += entry->shape.cpu_milli;
    }
    std::vector<std::pair<uint64_t, size_t>> found;
    const auto& domains = ledger_.plan().domains(distance);
    for (size_t i = 0; i < domains.size(); ++i) {
      uint64_t room = 0;
      uint64_t cpu = 0;
      for (const NodeId id : domains[i]) {
        room += ledger_.plan().node(id).room;
        cpu += ledger_.plan().node(id).free_cpu;
      }
      if (room >= wanted_room && cpu >= wanted_cpu) found.emplace_back(room, i);
    }
    std::ranges::sort(found);
    return found;
  }

  void find_cheap_models() {
    const Usage& use = ledger_.planned_use();
    bool is_any_too_dear = false;
    for (size_t kind = 0; kind < ledger_.plan().kinds().size(); ++kind) {
      const std::optional<Amount> charge = attempt_.charge_on(kind);
      if (!charge) continue;
      const uint16_t model = ledger_.plan().kinds()[kind].model;
      if ((attempt_.under && !use.covers(*attempt_.under, model, *charge)) ||
          use.limit_against(attempt_.tenant(), model, *charge)) {
        is_any_too_dear = true;
      } else {
        cheap_models_.insert(model);
      }
    }
    if (!is_any_too_dear) cheap_models_.clear();
  }

  std::optional<Placement> place_one(const Entry& entry, std::span<const NodeId> nodes,
                                     std::span<const NodeId> gang, ModelSlot only) const {
    Scope scope{nodes};
    if (only_settled_ || entry.pod.nodes || !attempt_.barred.nodes.empty()) {
      scope.allows = [&](NodeId id) {
        return (!only_settled_ || ledger_.is_settled(id)) && attempt_.may_use(entry, id);
      };
    }
    Shape shape = attempt_.allowance(ledger_, entry);
    if (only) {
      shape = narrowed(std::move(shape), ledger_.plan(),
                       [&](uint16_t model, Amount) { return model == *only; });
    }
    return place_member(ledger_, packer_, shape, scope, gang);
  }

  std::vector<Placement> within(std::span<const NodeId> nodes) {
    std::vector<Placement> found = in_some_order(nodes, std::nullopt);
    for (const uint16_t model : cheap_models_) {
      if (found.empty()) found = in_some_order(nodes, model);
    }
    return found;
  }

  std::vector<Placement> in_some_order(std::span<const NodeId> nodes, ModelSlot only) {
    std::vector<size_t> order(attempt_.pods.size());
    std::ranges::iota(order, 0U);
    std::vector<Placement> placements(order.size());
    for (size_t tries = 0; tries < kMostGangOrders; ++tries) {
      Trial trial(ledger_);
      std::vector<NodeId> gang = nodes_of(*attempt_.job);
      const auto failed = std::ranges::find_if_not(order, [&](size_t i) {
        std::optional<Placement> placement = place_one(*attempt_.pods[i], nodes, gang, only);
        if (!placement) return false;
        placements[i] = std::move(*placement);
        if (i == order.back()) return true;
        trial.take(attempt_.tenant(), placements[i]);
        gang.push_back(placements[i].node);
        return true;
      });
      if (failed == order.end()) return placements;
      const Pod& late = attempt_.pods[*failed]->pod;
      const auto is_alike = [&](size_t i) {
        const Pod& pod = attempt_.pods[i]->pod;
        return pod.ask == late.ask &&
               (pod.nodes == late.nodes || (pod.nodes && late.nodes && *pod.nodes == *late.nodes));
      };
      if (std::all_of(order.begin(), failed, is_alike)) break;
      std::rotate(order.begin(), failed, failed + 1);
    }
    return {};
  }

  Ledger& ledger_;
  const Packer& packer_;
  const Attempt& attempt_;
  bool only_settled_;
  // A share is a larger part of a small card, where a gang's first pods may use up its quota. If
  // they can, these are the models on which the quota is enough for all.
  std::set<uint16_t> cheap_models_;
};

}  // namespace

Standing Attempt::standing() const {
  if (!under) return Standing::kBorrowing;
  return *under == tenant() ? Standing::kOwnGuarantee : Standing::kParentsGuarantee;
}

bool Attempt::needs_cards() const {
  return std::ranges::any_of(pods, [](const Entry* entry) { return entry->shape.cards > 0; });
}

bool Attempt::may_use(const Entry& entry, NodeId node) const {
  return only.value_or(node) == node && entry.pod.may_use(node) &&
         !std::ranges::binary_search(barred.nodes, node);
}

std::optional<Amount> Attempt::charge_on(size_t kind) const {
  Amount charge;
  for (const Entry* entry : pods) {
    if (entry->shape.cards == 0) continue;
    const Cut* cut = entry->shape.cut_for(kind);
    if (!cut) return std::nullopt;
    charge += cut->charge * entry->shape.cards;
  }
  return charge;
}

Shape Attempt::wish(const Ledger& ledger, const Entry& entry) const {
  if (!under && barred.limits.empty()) return entry.shape;
  return narrowed(entry.shape, ledger.plan(), [&](uint16_t model, Amount charge) {
    const auto bars = [&](const Limit& limit) { return limit.model.value_or(model) == model; };
    return (!under || ledger.planned_use().covers(*under, model, charge)) &&
           std::ranges::none_of(barred.limits, bars);
  });
}

Shape Attempt::allowance(const Ledger& ledger, const Entry& entry) const {
  return narrowed(wish(ledger, entry), ledger.plan(), [&](uint16_t model, Amount charge) {
    return !ledger.planned_use().limit_against(tenant(), model, charge);
  });
}

std::optional<TenantId> guarantor(Ledger& ledger, std::span<Entry* const> pods) {
  if (std::ranges::all_of(pods, [](const Entry* entry) { return entry->shape.cards == 0; })) {
    return std::nullopt;
  }
  for (const TenantId tenant : ledger.tenants().path(pods.front()->pod.tenant)) {
    if (has_room_for(ledger, tenant, pods)) return tenant;
  }
  return std::nullopt;
}

std::vector<Placement> place_job(Ledger& ledger, const Packer& packer, const Attempt& attempt) {
  if (!ledger.is_settled()) {
    std::vector<Placement> found = JobPlacer(ledger, packer, attempt, true).run();
    if (!found.empty()) return found;
  }
  return JobPlacer(ledger, packer, attempt, false).run();
}

std::optional<Placement> place_member(const Ledger& ledger, const Packer& packer,
                                      const Shape& shape, const Scope& scope,
                                      std::span<const NodeId> gang) {
  const Fleet& fleet = ledger.plan();
  for (size_t distance = 0; distance + 1 < kDistances && !gang.empty(); ++distance) {
    std::set<uint32_t> domains;
    for (const NodeId id : gang) domains.insert(fleet.domain_of(id, distance));
    std::vector<NodeId> near;
    for (const uint32_t domain : domains) {
      const std::vector<NodeId>& nodes = fleet.domains(distance)[domain];
      near.insert(near.end(), nodes.begin(), nodes.end());
    }
    if (near.size() >= scope.nodes.size()) break;
    if (auto found = place(fleet, packer, shape, {near, scope.allows})) return found;
  }
  return place(fleet, packer, shape, scope);
}

std::vector<NodeId> nodes_of(const Job& job) {
  std::vector<NodeId> nodes;
  for (const Entry* entry : job.members) {
    if (entry->state == State::kRunning) nodes.push_back(entry->placement.node);
  }
  return nodes;
}

}  // namespace rateio::cluster
