// When an open-loop stream's requests are due. It reads no clock.
#pragma once

#include <memory>
#include <random>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace rateio::load {

inline constexpr double kHighestRate = 1e6;

using Random = std::mt19937_64;

// Each stream draws apart from the others, so adding one changes none of them.
Random make_random(uint64_t seed, std::string_view stream, std::string_view purpose);

// The times of recorded requests: at least two, in order, from zero, and not all the same.
using Trace = std::vector<Duration>;

// From a trace's start until it starts again, which is one mean gap after its last request.
Duration period(const Trace& trace);

struct Arrivals {
  enum class Pattern { kPoisson, kConstant, kBursty, kTrace };

  Pattern pattern = Pattern::kPoisson;
  // Requests a second at the start of the measured time and at its end. They differ on a ramp.
  double first_rate = 0;
  double last_rate = 0;
  // The standard deviation of a bursty stream's gaps, over their mean.
  double burstiness = 4;
  std::shared_ptr<const Trace> trace;

  double mean_rate() const { return (first_rate + last_rate) / 2; }
};

class Schedule {
 public:
  Schedule(Arrivals arrivals, Duration warmup, Duration duration, const Random& random);

  // Times count from the end of the warm-up, so the first are negative. They never decrease, and
  // there is none from `duration` on.
  std::optional<Duration> next();

  // The place in the trace of the request that next() will give. Zero with no trace.
  size_t next_row() const { return trace_index_; }

 private:
  double next_gap();

  Arrivals arrivals_;
  double seconds_;
  Random random_;
  // How many requests the rates would have sent by the next one, from time zero.
  double position_;
  size_t trace_index_ = 0;
};

}  // namespace rateio::load
