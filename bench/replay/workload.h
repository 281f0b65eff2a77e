#pragma once

#include <span>
#include <vector>

#include "plan/serving/curve.h"

namespace rateio::bench {

using plan::serving::Curve;

// One model alone on a card, and its requests of one row each.
struct Workload {
  Curve curve;
  Duration slo{};
  // In order.
  std::vector<Time> arrivals;
  // So many of the first arrivals are not counted.
  size_t warm_up = 0;

  double part_of_counted(size_t requests) const {
    return static_cast<double>(requests) / static_cast<double>(arrivals.size() - warm_up);
  }
};

// The whole trace, sped up to a mean of `rate` a second. Its first tenth also plays beforehand as
// the warm-up, and has time to drain. `trace` is in order, and its ends differ.
inline Workload sped_up(const Curve& curve, Duration slo, std::span<const Duration> trace,
                        double rate) {
  const double factor =
      static_cast<double>(trace.size() - 1) / rate / to_seconds(trace.back() - trace.front());
  Workload workload{.curve = curve, .slo = slo, .warm_up = trace.size() / 10};
  Time start;
  for (const auto part : {trace.first(workload.warm_up), trace}) {
    for (const Duration at : part) {
      workload.arrivals.push_back(start + scaled(at - trace.front(), factor));
    }
    if (!part.empty()) start = workload.arrivals.back() + std::chrono::minutes(1);
  }
  return workload;
}

}  // namespace rateio::bench
