#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace rateio {

using Duration = std::chrono::nanoseconds;

// A moment on a monotonic clock, real or simulated. base/clock.h reads the real one.
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Time kNever = Time::max();

// No SLO or timeout is longer, so adding one to a Time cannot overflow.
inline constexpr Duration kLongestDuration = std::chrono::hours(24 * 365);

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Duration scaled(Duration duration, double factor) {
  return Duration(static_cast<int64_t>(static_cast<double>(duration.count()) * factor));
}

struct Bytes {
  uint64_t count = 0;

  friend auto operator<=>(Bytes, Bytes) = default;
  friend Bytes operator+(Bytes a, Bytes b) { return {a.count + b.count}; }
  friend Bytes operator-(Bytes a, Bytes b) { return {a.count - b.count}; }
};

constexpr Bytes mebibytes(uint64_t count) { return {count << 20}; }

// "50ms", "1.5 s", "2 Minutes". A number with no unit is refused.
Result<Duration> parse_duration(std::string_view text);

// "64MiB", "1.5 gb", "4Gi", or a whole number of bytes.
Result<Bytes> parse_bytes(std::string_view text);

std::string to_string(Duration duration);
std::string to_string(Bytes bytes);

}  // namespace rateio
