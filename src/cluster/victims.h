// The jobs that a waiting one might evict, by node, with what each would lose.
#pragma once

#include <ranges>

#include "cluster/rights.h"

namespace rateio::cluster {

inline constexpr int kVictimRounds = 3;

struct Victim {
  const Job* job = nullptr;
  Cause cause = Cause::kReclaim;
  double cards = 0;
  // Card-seconds since its pods started.
  double loss = 0;
  // Those of a later round are looked at only if the earlier ones cannot make room: first other
  // tenants' work, then their online work, and last an owner's own work.
  int round = 0;
};

inline auto running_in(const Job& job) {
  return job.members |
         std::views::filter([](const Entry* entry) { return entry->state == State::kRunning; });
}

// Rights::over() has the last word on each.
struct Victims {
  // The victims on one node: a stretch of `on_nodes`.
  struct Lot {
    NodeId node{};
    uint32_t begin = 0;
    uint32_t end = 0;
    // The most that the node would have free without them all.
    uint32_t free_cpu = 0;
    uint32_t free_mib = 0;
    uint32_t most_room = 0;
    uint32_t empty_cards = 0;

    // It may say yes wrongly, but never no. `room` is the least that the shape needs on a card.
    bool could_take(const Shape& shape, uint32_t room) const {
      return most_room >= room && free_cpu >= shape.cpu_milli && free_mib >= shape.host_mib &&
             (room < kWholeCard || empty_cards >= shape.cards);
    }
  };

  std::vector<Victim> all;
  // Places in `all`.
  std::vector<uint32_t> on_nodes;
  std::vector<Lot> lots;
  std::array<bool, kVictimRounds> has_round{};
};

// Attempts with the same reach share their victims, since finding those takes a look at every pod.
// It lasts for one moment, and only while no pod leaves the ledger or is told to.
class VictimFinder {
 public:
  // A job is left alone until all its pods have run for `min_run`.
  VictimFinder(Ledger& ledger, Time now, Duration min_run)
      : ledger_(ledger), now_(now), started_by_(now - min_run) {}

  const Victims& of(const Attempt& attempt);
  // After any pod has been given a place.
  void placed();

 private:
  using Claimant = std::tuple<TenantId, Precedence, std::optional<TenantId>>;
  // By tenant, and whether the attempt is within a guarantee.
  using Reaches = std::pair<std::vector<std::optional<Rights::Reach>>, bool>;

  Ledger& ledger_;
  Time now_;
  Time started_by_;
  std::map<Claimant, const Victims*> by_claimant_;
  std::map<Reaches, Victims> by_reach_;
};

}  // namespace rateio::cluster
