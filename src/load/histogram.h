#pragma once

#include <utility>
#include <vector>

#include "base/units.h"

namespace rateio::load {

// Any number of durations in little memory. The count, mean and maximum are exact, and a quantile
// is within 0.2%.
class Histogram {
 public:
  // A negative duration counts as zero.
  void add(Duration duration);

  uint64_t count() const { return count_; }

  // These require at least one duration.
  Duration mean() const;
  Duration max() const { return max_; }
  // The least duration that this part of them do not exceed.
  Duration quantile(double part) const;

  // The middle and the count of each bucket that is not empty, in order.
  std::vector<std::pair<Duration, uint64_t>> buckets() const;

 private:
  // Only the buckets from the lowest in use to the highest.
  size_t first_bucket_ = 0;
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  double sum_ = 0;
  Duration max_{0};
};

}  // namespace rateio::load
