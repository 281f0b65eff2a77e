// The rateio_rollout_* series, which docs/rollouts.md lists. For one thread at a time; the registry
// must outlive it.
#pragma once

#include <span>

#include "telemetry/metrics.h"

namespace rateio::telemetry {

class RolloutMetrics {
 public:
  struct Rollout {
    std::string model;
    int64_t stable = 0;
    int64_t canary = 0;
    std::string state;
    // The part of the traffic that the canary answers.
    double part = 0;

    bool operator==(const Rollout&) const = default;
  };

  explicit RolloutMetrics(prometheus::Registry& registry);
  ~RolloutMetrics();

  // The series of any other rollout go.
  void update(std::span<const Rollout> rollouts);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
