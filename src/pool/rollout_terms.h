// What a canary must show to take its model's place. docs/rollouts.md describes each term.
#pragma once

#include <vector>

#include "base/units.h"

namespace rateio::pool {

struct RolloutStep {
  // Of the requests that name no version. Above 0, and below 1 unless it is a shadow.
  double part = 1;
  // The canary gets a copy of them, and the stable version answers.
  bool is_shadow = false;

  bool operator==(const RolloutStep&) const = default;
};

struct RolloutTerms {
  // Never empty.
  std::vector<RolloutStep> steps{{1, true}, {0.05}, {0.25}, {0.5}};
  // The least that a step lasts, and the fewest requests that the canary answers in it.
  Duration step_time = std::chrono::minutes(5);
  uint32_t min_requests = 200;

  // How much worse the canary may be. Those on rates are added, and are from above 0 to 0.25.
  double errors = 0.01;
  double latency = 0.25;
  Duration latency_slack = std::chrono::milliseconds(1);
  double neighbours = 0.01;

  bool promotes_itself = true;

  bool operator==(const RolloutTerms&) const = default;
};

}  // namespace rateio::pool
