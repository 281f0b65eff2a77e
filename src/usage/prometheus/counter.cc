#include "usage/prometheus/counter.h"

#include <algorithm>

namespace rateio::usage::promql {

double Counter::advance(std::span<const View> views) {
  // Two scrapers' clocks differ, so a fall means a restart only within one series. A series that
  // is new, or back from a gap, therefore tells of none at its start while another goes on.
  const auto goes_on = [&](const View& view) { return seen_.contains(view.series); };
  const bool any_goes_on = std::ranges::any_of(views, goes_on);
  double best = -1;
  double reached = 0;
  bool has_restarted = false;
  for (const View& view : views) {
    const bool is_doubtful = has_restarted_ || view.values.front() < counted_;
    if (any_goes_on && !goes_on(view) && is_doubtful) continue;
    double before = goes_on(view) ? seen_[view.series] : counted_;
    // This series may not have seen the restart yet, and what led up to that has been counted.
    double counted = has_restarted_ ? std::max(before, counted_) : counted_;
    double gain = 0;
    bool restarts = false;
    for (const double value : view.values) {
      if (value < before) {
        counted = 0;
        restarts = true;
      }
      gain += std::max(0.0, value - counted);
      counted = std::max(counted, value);
      before = value;
    }
    if (gain > best) {
      best = gain;
      reached = before;
      has_restarted = restarts;
    }
  }
  counted_ = reached;
  has_restarted_ = has_restarted;
  remember(views);
  return best;
}

void Counter::skip(std::span<const View> views) {
  counted_ = 0;
  for (const View& view : views) counted_ = std::max(counted_, view.values.back());
  remember(views);
}

void Counter::remember(std::span<const View> views) {
  seen_.clear();
  for (const View& view : views) seen_[view.series] = view.values.back();
}

}  // namespace rateio::usage::promql
