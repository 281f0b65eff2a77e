#include "load/histogram.h"

#include <algorithm>
#include <cmath>

#include "base/duration_buckets.h"

namespace rateio::load {
namespace {

using Buckets = DurationBuckets<8>;

}  // namespace

void Histogram::add(Duration duration) {
  duration = std::max(duration, Duration::zero());
  const size_t bucket = Buckets::of(duration);
  if (buckets_.empty()) first_bucket_ = bucket;
  if (bucket < first_bucket_) {
    buckets_.insert(buckets_.begin(), first_bucket_ - bucket, 0);
    first_bucket_ = bucket;
  }
  buckets_.resize(std::max(buckets_.size(), bucket - first_bucket_ + 1));
  ++buckets_[bucket - first_bucket_];
  ++count_;
  sum_ += static_cast<double>(duration.count());
  max_ = std::max(max_, duration);
}

Duration Histogram::mean() const {
  return Duration(std::llround(sum_ / static_cast<double>(count_)));
}

Duration Histogram::quantile(double part) const {
  // The margin keeps 0.07 * 100 from rounding up to 8.
  const double rank = std::ceil(part * static_cast<double>(count_) - 1e-6);
  uint64_t seen = 0;
  for (size_t i = 0; i + 1 < buckets_.size(); ++i) {
    seen += buckets_[i];
    if (static_cast<double>(seen) >= rank) return Buckets::middle(first_bucket_ + i);
  }
  return rank >= static_cast<double>(count_)
             ? max_
             : std::min(max_, Buckets::middle(first_bucket_ + buckets_.size() - 1));
}

std::vector<std::pair<Duration, uint64_t>> Histogram::buckets() const {
  std::vector<std::pair<Duration, uint64_t>> used;
  for (size_t i = 0; i < buckets_.size(); ++i) {
    if (buckets_[i] > 0) used.emplace_back(Buckets::middle(first_bucket_ + i), buckets_[i]);
  }
  return used;
}

}  // namespace rateio::load
