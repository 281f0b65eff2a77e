#include "replay/fixed_delay.h"

#include <algorithm>
#include <array>
#include <bit>

namespace rateio::bench {
namespace {

// As parts of the longest wait after which a full batch is still on time.
constexpr std::array kDelays{0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0};
constexpr std::array kTimeouts{1.0, 0.8, 1.1, 1.3};

}  // namespace

double on_time_with(const FixedDelay& setting, const Workload& workload) {
  // It learns nothing, so it needs no warm-up.
  auto left = std::span(workload.arrivals).subspan(workload.warm_up);
  size_t on_time = 0;
  Time free;
  while (!left.empty()) {
    const auto candidates = left.first(std::min<size_t>(setting.max_batch, left.size()));
    const Time full = candidates.size() == setting.max_batch ? candidates.back() : kNever;
    const Time start = std::max(free, std::min(full, left.front() + setting.delay));
    if (setting.timeout && start - left.front() > *setting.timeout) {
      left = left.subspan(1);
      continue;
    }
    const auto end = std::ranges::upper_bound(candidates, start);
    const auto rows = static_cast<uint32_t>(end - candidates.begin());
    free = start + workload.curve(rows);
    on_time += end - std::lower_bound(candidates.begin(), end, free - workload.slo);
    left = left.subspan(rows);
  }
  return workload.part_of_counted(on_time);
}

Tuned tune(const Workload& workload, bool may_time_out, double enough) {
  Tuned best;
  const auto attempt = [&](const FixedDelay& setting) {
    if (best.on_time >= enough) return;
    if (const double on_time = on_time_with(setting, workload); on_time > best.on_time) {
      best = {setting, on_time};
    }
  };
  // Every size up to 8, then four to each doubling.
  for (uint32_t rows = 1; rows <= workload.curve.most_rows();
       rows += std::max(1U, std::bit_floor(rows) / 4)) {
    const Duration slack = workload.slo - workload.curve(rows);
    if (slack < Duration::zero()) continue;
    for (const double delay : kDelays) {
      attempt({.max_batch = rows, .delay = scaled(slack, delay)});
      for (const double timeout : kTimeouts) {
        if (!may_time_out || timeout < delay) continue;
        attempt({rows, scaled(slack, delay), scaled(slack, timeout)});
      }
    }
  }
  return best;
}

}  // namespace rateio::bench
