// Turns what scrapes saw of a counter into what it gained. It does no I/O.
//
// PromQL's increase() would lose each series' first sample, extrapolate, and count a counter twice
// if two jobs or two servers scrape it.
#pragma once

#include <span>

#include "usage/page.h"

namespace rateio::usage::promql {

// One counter of one process, through spans of time that follow each other.
class Counter {
 public:
  // What one series saw of it in a span. The values are in order, and there is at least one. They
  // must include the first, the last, and those on either side of each restart.
  struct View {
    size_t series = 0;
    std::vector<double> values;
  };

  // What it gained since the span before. Its first value was gained from 0. There is a view.
  double advance(std::span<const View> views);

  // For a span whose gain does not matter, so that only each view's last value does.
  void skip(std::span<const View> views);

 private:
  void remember(std::span<const View> views);

  // The value up to which it has been counted.
  double counted_ = 0;
  // In the latest span.
  bool has_restarted_ = false;
  // By series, the last values in the latest span that had any.
  std::map<size_t, double> seen_;
};

}  // namespace rateio::usage::promql
