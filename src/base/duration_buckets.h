#pragma once

#include <algorithm>
#include <bit>

#include "base/units.h"

namespace rateio {

// Cuts each doubling into 2^kBits buckets, so a bucket's middle is within one part in 2^(kBits + 1)
// of all that it holds.
template <int kBits>
struct DurationBuckets {
  // A negative one counts as zero.
  static size_t of(Duration duration) {
    const auto nanoseconds = static_cast<uint64_t>(std::max(duration, Duration::zero()).count());
    const int shift = std::max(0, std::bit_width(nanoseconds) - kBits - 1);
    return (static_cast<size_t>(shift) << kBits) + (nanoseconds >> shift);
  }

  static Duration middle(size_t bucket) {
    const size_t shift = std::max<size_t>(1, bucket >> kBits) - 1;
    const size_t least = (bucket - (shift << kBits)) << shift;
    return Duration(least + (size_t{1} << shift) / 2);
  }
};

}  // namespace rateio
