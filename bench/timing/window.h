#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace rateio::bench {

// No window is asked to be longer, which bounds the latencies that one keeps.
inline constexpr double kLongestSeconds = 300;

// The stretch of a closed loop that counts. It reads no clock.
//
// A batching server answers in bursts, so a window cut by the clock would hold a burst more or
// less by luck. This one opens on an answer and closes a whole number of laps later, a lap being
// one answer for each request in flight: both ends then fall at the same place in a burst.
class Window {
 public:
  // Opens once `warm_until` has come and one lap is done, and lasts at least `length`.
  Window(Time warm_until, Duration length, size_t lap);

  // Answers come in order of time. Those after the window has closed are ignored.
  void record(Time sent, Time answered);

  bool closed() const { return closed_.has_value(); }

  // The rest need a closed window.
  size_t answers() const { return latencies_.size(); }
  Duration elapsed() const;
  double rate() const;
  // The nearest-rank quantile of the latencies, for `part` in (0, 1].
  Duration latency(double part) const;
  // "answers", "seconds", "rate", "p50" and "p99" as members of a JSON object. Times are seconds.
  std::string json_members() const;

 private:
  Time warm_until_;
  Duration length_;
  size_t lap_;
  size_t warm_answers_ = 0;
  std::optional<Time> opened_;
  std::optional<Time> closed_;
  // Sorted once closed.
  std::vector<Duration> latencies_;
};

Duration from_seconds(double seconds);

}  // namespace rateio::bench
