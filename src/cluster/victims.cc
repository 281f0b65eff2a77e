#include "cluster/victims.h"

#include <algorithm>

namespace rateio::cluster {
namespace {

// So that work with no cards, or none done yet, is still not evicted for nothing.
constexpr double kLeastCards = 0.01;
constexpr double kLeastSeconds = 1;

class VictimCensus {
 public:
  VictimCensus(const Ledger& ledger, std::span<const std::optional<Rights::Reach>> reaches,
               bool is_owner, Time now, Time started_by)
      : ledger_(ledger),
        reaches_(reaches),
        is_owner_(is_owner),
        now_(now),
        started_by_(started_by) {}

  Victims run() {
    if (std::ranges::none_of(reaches_, &std::optional<Rights::Reach>::has_value)) return {};
    for (const NodeId node : ledger_.plan().ids()) count_on(node);
    return std::move(victims_);
  }

 private:
  void count_on(NodeId id) {
    const auto begin = static_cast<uint32_t>(victims_.on_nodes.size());
    going_.clear();
    for (const Runner& pod : ledger_.running_on(id)) {
      const std::optional<Rights::Reach>& reach = reaches_[index_of(pod.tenant)];
      if (!reach || pod.started > started_by_) continue;
      if (pod.is_in_gang) {
        const auto place =
            pod.precedence > reach->after ? add_gang(*pod.job, reach->cause) : std::nullopt;
        if (!place) continue;
        if (!std::ranges::contains(std::span(victims_.on_nodes).subspan(begin), *place)) {
          victims_.on_nodes.push_back(*place);
        }
      } else if (reach->has(pod)) {
        victims_.on_nodes.push_back(
            add({pod.job, reach->cause, pod.charge, loss_of(pod.charge, pod.started)},
                pod.precedence.first));
      } else {
        continue;
      }
      going_.push_back(&pod);
    }
    if (!going_.empty()) add_lot(id, begin);
  }

  void add_lot(NodeId id, uint32_t begin) {
    const Node& node = ledger_.plan().node(id);
    Victims::Lot lot{id, begin, static_cast<uint32_t>(victims_.on_nodes.size()), node.free_cpu,
                     node.free_mib};
    for (const Runner* pod : going_) {
      lot.free_cpu += pod->cpu_milli;
      lot.free_mib += pod->host_mib;
    }
    for (size_t card = 0; card < node.cards.size(); ++card) {
      uint32_t room = node.cards[card].room;
      for (const Runner* pod : going_) room += (pod->cards & only_card(card)) != 0 ? pod->room : 0;
      lot.most_room = std::max(lot.most_room, room);
      lot.empty_cards += room >= kWholeCard ? 1 : 0;
    }
    victims_.lots.push_back(lot);
  }

  double loss_of(double cards, Time started) const {
    return std::max(kLeastCards, cards) * std::max(kLeastSeconds, to_seconds(now_ - started));
  }

  uint32_t add(Victim victim, Class rank) {
    if (rank == Class::kOnline) victim.round = 1;
    if (is_owner_ && victim.cause == Cause::kPriority) victim.round = 2;
    victims_.has_round[victim.round] = true;
    victims_.all.push_back(victim);
    return victims_.all.size() - 1;
  }

  std::optional<uint32_t> add_gang(const Job& job, Cause cause) {
    const auto [known, added] = gangs_.try_emplace(job.id);
    if (!added) return known->second;
    Victim victim{&job, cause};
    for (const Entry* entry : running_in(job)) {
      if (entry->started > started_by_) return std::nullopt;
      victim.cards += entry->placement.charge().cards();
      victim.loss += loss_of(entry->placement.charge().cards(), entry->started);
    }
    return known->second = add(victim, job.first().rank);
  }

  const Ledger& ledger_;
  // By tenant.
  std::span<const std::optional<Rights::Reach>> reaches_;
  bool is_owner_;
  Time now_;
  Time started_by_;
  Victims victims_;
  std::map<uint64_t, std::optional<uint32_t>> gangs_;
  // On the node at hand.
  std::vector<const Runner*> going_;
};

}  // namespace

const Victims& VictimFinder::of(const Attempt& attempt) {
  const Victims*& victims =
      by_claimant_[{attempt.tenant(), precedence_of(attempt.job->first()), attempt.under}];
  if (victims) return *victims;
  const Rights rights(ledger_, attempt);
  Reaches reaches{{}, attempt.under.has_value()};
  for (uint32_t i = 0; i < ledger_.tenants().size(); ++i)
    reaches.first.push_back(rights.reach(TenantId{i}));
  const auto [known, added] = by_reach_.try_emplace(reaches);
  if (added)
    known->second = VictimCensus(ledger_, reaches.first, reaches.second, now_, started_by_).run();
  victims = &known->second;
  return *victims;
}

void VictimFinder::placed() {
  by_claimant_.clear();
  // With no minimum run time, the new pod may be a victim at once.
  if (started_by_ == now_) by_reach_.clear();
}

}  // namespace rateio::cluster
