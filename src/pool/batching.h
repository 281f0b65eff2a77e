// How many of the steps that could share a run should. Stateless.
#pragma once

#include <span>

#include "pool/backlog.h"
#include "pool/predictor.h"

namespace rateio::pool {

struct BatchLimits {
  Time now;
  uint32_t max_rows = 1;
  // When other work needs the lane back.
  Time finish_by = kNever;
  // How many lanes will share the steps that this run leaves.
  uint32_t lanes = 1;
};

struct BatchPlan {
  // Give up on this many steps at the front being finished when due: more then will be.
  size_t skip = 0;
  // Then run this many. At least 1.
  size_t take = 1;
};

// The largest batch that keeps its members' deadlines and `limits`. `mates` is not empty, is in
// order of rank, and has one row size.
BatchPlan plan_batch(std::span<const Waiting* const> mates, const Predictor& predictor,
                     const BatchLimits& limits);

uint32_t count_rows(std::span<const Waiting* const> steps);

// When a step has to be finished: its deadline while it can still meet it, or its expiry.
Time due(const Waiting& waiting);

// A step's part of the largest batch that a steady stream could fill and keep `slo` with.
Duration batched_cost(const Step& step, const Predictor& predictor, uint32_t max_rows,
                      std::optional<Duration> slo);

}  // namespace rateio::pool
