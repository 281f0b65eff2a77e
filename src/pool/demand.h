#pragma once

#include <cmath>

#include "base/units.h"

namespace rateio::pool {

// How many lanes the work offered of late would keep busy, whether or not it was admitted.
class Demand {
 public:
  void add(Duration cost, Time now) {
    lanes_ = lanes(now) + to_seconds(cost) / kMemorySeconds;
    updated_ = now;
  }

  double lanes(Time now) const {
    if (lanes_ == 0 || now == updated_) return lanes_;
    return lanes_ * std::exp(-to_seconds(now - updated_) / kMemorySeconds);
  }

 private:
  // Long enough that chance bunching of arrivals does not look like overload.
  static constexpr double kMemorySeconds = 0.5;

  double lanes_ = 0;
  Time updated_;
};

}  // namespace rateio::pool
