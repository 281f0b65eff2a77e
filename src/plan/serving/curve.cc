#include "plan/serving/curve.h"

#include <algorithm>

#include "base/check.h"

namespace rateio::plan::serving {

Curve::Curve(const std::map<uint32_t, Duration>& measured) {
  RATEIO_CHECK(!measured.empty() && measured.begin()->first >= 1);
  times_.assign(measured.begin()->first - 1, measured.begin()->second);
  for (const auto& [rows, time] : measured) {
    while (most_rows() + 1 < rows) {
      times_.push_back(times_.back() + (time - times_.back()) / (rows - most_rows()));
    }
    times_.push_back(time);
  }
}

double Curve::capacity(Duration limit) const {
  double best = 0;
  for (uint32_t rows = 1; rows <= most_rows(); ++rows) {
    if (const Duration time = (*this)(rows); time <= limit) {
      best = std::max(best, rows / to_seconds(time));
    }
  }
  return best;
}

}  // namespace rateio::plan::serving
