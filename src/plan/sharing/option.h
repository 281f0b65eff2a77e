// The plan for one way of sharing, and how it fared in simulation.
#pragma once

#include <array>

#include "plan/serving/pool_simulation.h"
#include "plan/sharing/problem.h"

namespace rateio::plan::sharing {

enum class Strategy { kDedicated, kTimeSlice, kMps, kMig, kPool };

inline constexpr auto kStrategyNames =
    std::to_array<std::string_view>({"dedicated", "time-slice", "mps", "mig", "pool"});

inline std::string_view name_of(Strategy strategy) {
  return kStrategyNames[static_cast<size_t>(strategy)];
}

// A model's place on one card.
struct Replica {
  size_t service = 0;
  uint32_t card = 0;
  // Of the model's requests. Its replicas' add up to 1.
  double share = 1;
  // Its batch is the largest that the replica runs.
  serving::Measurement row;
  Bytes memory;
  // Of the card's compute.
  uint32_t percent = 100;
  // It has the card to itself.
  bool is_whole = false;
  // Under MIG, its profile and its first memory slice.
  const cluster::MigProfile* instance = nullptr;
  uint32_t start = 0;
};

// What one simulation did with one model's requests.
using Outcome = serving::Served::Model;

// A model's outcomes over all its replicas.
class Score {
 public:
  // `share` is the part of the model's requests that the outcome stands for.
  void add(const Outcome& outcome, double share);

  double attainment() const { return weight_ > 0 ? on_time_ / weight_ : 1; }
  bool is_met() const { return attainment() >= kAttainment - 1e-9; }
  // Of the requests that were answered.
  std::optional<Duration> p99() const;
  uint64_t requests() const { return requests_; }

 private:
  double weight_ = 0;
  double on_time_ = 0;
  uint64_t requests_ = 0;
  std::vector<std::pair<Duration, double>> latencies_;
};

struct Option {
  Strategy strategy = Strategy::kDedicated;
  // Why there is no plan. Where it is not empty, the rest is.
  std::string obstacle;
  uint32_t cards = 0;
  // No plan of this kind has fewer. It is below `cards` where the solver ran out of time, and none
  // where the plan was searched for and not solved.
  std::optional<uint32_t> least_cards;
  // In order of card.
  std::vector<Replica> replicas;
  // Of the pool: so many cards in a row are one server's.
  uint32_t cards_per_machine = 1;
  // Of the pool: one server for a machine's cards would miss an SLO.
  bool needs_a_server_a_card = false;
  // By service, at the stated rates.
  std::vector<Score> scores;

  bool is_feasible() const { return obstacle.empty(); }
  bool meets_slo() const;
  // Of the model with the lowest.
  double attainment() const;
};

// The obstacle where a plan would pass kMostCards.
std::string too_many_cards();

}  // namespace rateio::plan::sharing
