// Which of the steps that could share a run should. Stateless.
#pragma once

#include <span>

#include "pool/devices.h"

namespace rateio::pool {

using Steps = std::span<const Waiting* const>;

struct BatchLimits {
  Time now;
  uint32_t max_rows = 1;
  // When other work needs the lane back.
  Time finish_by = kNever;
  // How many lanes will share the steps that this run leaves.
  uint32_t lanes = 1;
  // How many steps still to come each second of lane time will crowd out. Zero with time to spare.
  double crowding = 0;
};

struct BatchPlan {
  // Pass over this many steps at the front: more then will be finished when due.
  size_t skip = 0;
  // Then run this many.
  size_t take = 1;
};

// The largest batch that keeps its members' deadlines and `limits`. `mates` is not empty, and is in
// the order of service. It takes at least one, and gives up on those that it skips.
BatchPlan plan_batch(Steps mates, const Copy& copy, BatchLimits limits);

// The most of `mates` that can join a run of size `run` and keep their deadlines and `limits`.
BatchPlan plan_fill(RunSize run, Steps mates, const Copy& copy, const BatchLimits& limits,
                    bool may_skip);

struct RowSizes {
  uint64_t least = 0;
  uint64_t most = 0;

  bool has(const Step& step) const { return least <= step.row_size && step.row_size <= most; }
};

// Parts `mates` by row size into the runs that take least time in all, padding included, and
// returns the sizes that go with the first.
RowSizes sizes_to_pad(Steps mates, const Copy& copy);

RunSize size_of(Steps steps);

// A step's part of the largest batch that a steady stream could fill and keep `slo` with.
Duration batched_cost(const Step& step, const Copy& copy, std::optional<Duration> slo);

}  // namespace rateio::pool
