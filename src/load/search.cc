#include "load/search.h"

#include <algorithm>
#include <cmath>

namespace rateio::load {

std::optional<double> Search::next() const {
  if (converged() || trials_ == kMostTrials) return std::nullopt;
  if (highest_pass_ && lowest_failure_) return std::sqrt(*highest_pass_ * *lowest_failure_);
  if (highest_pass_ >= most_ || (lowest_failure_ && *lowest_failure_ <= least_))
    return std::nullopt;
  if (highest_pass_) return std::min(*highest_pass_ * 2, most_);
  if (lowest_failure_) return std::max(*lowest_failure_ / 2, least_);
  return 1;
}

void Search::record(bool passed) {
  (passed ? highest_pass_ : lowest_failure_) = next();
  ++trials_;
}

bool Search::converged() const {
  return highest_pass_ && lowest_failure_ && *lowest_failure_ <= *highest_pass_ * (1 + precision_);
}

}  // namespace rateio::load
