// Every pattern is a series of gaps whose mean is one, stretched in time by the rates.
#include "load/arrivals.h"

#include <algorithm>
#include <cmath>

namespace rateio::load {
namespace {

double mean_gap(const Trace& trace) {
  return to_seconds(trace.back()) / static_cast<double>(trace.size() - 1);
}

}  // namespace

Random make_random(uint64_t seed, std::string_view stream, std::string_view purpose) {
  const std::string text =
      std::to_string(seed).append("/").append(stream).append("/").append(purpose);
  std::seed_seq sequence(text.begin(), text.end());
  return Random(sequence);
}

Duration period(const Trace& trace) {
  return trace.back() + trace.back() / static_cast<int64_t>(trace.size() - 1);
}

Schedule::Schedule(Arrivals arrivals, Duration warmup, Duration duration, const Random& random)
    : arrivals_(std::move(arrivals)),
      seconds_(to_seconds(duration)),
      random_(random),
      position_(-to_seconds(warmup) * arrivals_.first_rate) {
  if (arrivals_.pattern == Arrivals::Pattern::kTrace) {
    // The warm-up is the trace's end, so that what is measured starts with its first request.
    const Trace& trace = *arrivals_.trace;
    const auto size = static_cast<double>(trace.size());
    const double lap = std::floor(position_ / size) * size;
    const auto place = [&](Duration time) { return lap + to_seconds(time) / mean_gap(trace); };
    const auto first = std::ranges::lower_bound(trace, position_, {}, place);
    position_ = first == trace.end() ? lap + size : place(*first);
    trace_index_ = first == trace.end() ? 0 : static_cast<size_t>(first - trace.begin());
  } else if (arrivals_.pattern == Arrivals::Pattern::kConstant) {
    // Streams with the same rate would otherwise all send at the same instants.
    position_ += std::uniform_real_distribution(0.0, 1.0)(random_);
  } else {
    position_ += next_gap();
  }
}

double Schedule::next_gap() {
  switch (arrivals_.pattern) {
    case Arrivals::Pattern::kConstant:
      return 1;
    case Arrivals::Pattern::kPoisson:
      return std::exponential_distribution(1.0)(random_);
    case Arrivals::Pattern::kBursty: {
      const double variance = arrivals_.burstiness * arrivals_.burstiness;
      return std::gamma_distribution(1 / variance, variance)(random_);
    }
    case Arrivals::Pattern::kTrace:
      break;
  }
  const Trace& trace = *arrivals_.trace;
  const Duration before = trace[trace_index_];
  trace_index_ = (trace_index_ + 1) % trace.size();
  if (trace_index_ != 0) return to_seconds(trace[trace_index_] - before) / mean_gap(trace);
  // Each lap starts at a whole number, whatever rounding has added up.
  return std::round(position_ + 1) - position_;
}

std::optional<Duration> Schedule::next() {
  const double rate = arrivals_.first_rate;
  // The margin keeps out a trace's second lap when the duration is its period, rounded.
  if (position_ >= arrivals_.mean_rate() * (seconds_ - 2e-9)) return std::nullopt;
  // Solves position = rate * t + slope * t^2 / 2, in the form that holds for a slope of zero too.
  const double slope = position_ < 0 ? 0 : (arrivals_.last_rate - rate) / seconds_;
  const double root = std::sqrt(std::max(0.0, rate * rate + 2 * slope * position_));
  const double seconds = position_ == 0 ? 0 : 2 * position_ / (rate + root);
  position_ += next_gap();
  return Duration(std::llround(seconds * 1e9));
}

}  // namespace rateio::load
