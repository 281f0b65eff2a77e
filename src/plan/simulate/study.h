// Runs a scenario under each policy, and with each seed.
#pragma once

#include "plan/simulate/outcome.h"
#include "plan/simulate/policies.h"

namespace rateio::plan::simulate {

inline constexpr uint32_t kMostSeeds = 100;

enum class Mode : uint8_t {
  // The pods in the file's order, with none ending.
  kFill,
  // The same with the pods shuffled and inflated, once for each seed.
  kExperiment,
  kReplay,
};

struct Method {
  Mode mode = Mode::kFill;
  std::vector<Policy> policies;
  // The first of `seeds` in a row.
  uint64_t seed = 1;
  uint32_t seeds = 1;
  // What an experiment's pods ask for, as a part of the cards.
  double load = 1.3;
  std::optional<cluster::Goal> defragment;
  // Reports how long it took, and so runs one thing at a time.
  bool is_timed = false;
  // Every few seconds, with the part that is done.
  std::function<void(double)> on_progress;
};

struct Study {
  Scenario scenario;
  Method method;
  // For each of the method's policies, one for each seed.
  std::vector<std::vector<Outcome>> outcomes;
};

// It uses every core, and gives the same on any number.
Result<Study> run_study(Scenario scenario, Method method);

}  // namespace rateio::plan::simulate
