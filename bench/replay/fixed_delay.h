// Dynamic batching by Triton's rule, with none of a real server's overheads.
#pragma once

#include <optional>

#include "replay/workload.h"

namespace rateio::bench {

// A free card takes the oldest requests once there are `max_batch`, or one has waited for `delay`.
// A request that has waited longer than `timeout` is dropped.
struct FixedDelay {
  uint32_t max_batch = 1;
  Duration delay{};
  std::optional<Duration> timeout;
};

// The part of the requests that are answered within the SLO.
double on_time_with(const FixedDelay& setting, const Workload& workload);

struct Tuned {
  FixedDelay setting;
  double on_time = 0;
};

// The best of a grid of settings, chosen with hindsight. It stops at the first that gives `enough`.
Tuned tune(const Workload& workload, bool may_time_out, double enough = 1);

}  // namespace rateio::bench
