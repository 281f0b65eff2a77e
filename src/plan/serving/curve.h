#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/units.h"

namespace rateio::plan::serving {

// How long a model's run takes at each batch size, along straight lines between measured ones.
class Curve {
 public:
  // By rows; at least one. A batch below the smallest takes as long as that.
  explicit Curve(const std::map<uint32_t, Duration>& measured);

  uint32_t most_rows() const { return times_.size(); }

  // From 1 to most_rows().
  Duration operator()(uint32_t rows) const { return times_[rows - 1]; }

  // The most rows a second, over the batch sizes whose run is no longer than `limit`.
  double capacity(Duration limit) const;

 private:
  std::vector<Duration> times_;
};

}  // namespace rateio::plan::serving
