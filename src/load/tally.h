// What one run counted. Times are from the end of the warm-up.
#pragma once

#include <optional>

#include "load/histogram.h"
#include "load/outcome.h"

namespace rateio::load {

// The requests that were due in some stretch of time.
struct Counts {
  ByOutcome<uint64_t> outcomes{};
  // Of those that were answered.
  Histogram latency;

  uint64_t requests() const;
  uint64_t missed() const { return requests() - outcomes[kOnTime]; }
};

class Tally {
 public:
  // For a stream whose run is meant to last `duration`.
  Tally(std::optional<Duration> slo, Duration duration);

  void add_answer(Duration due, Duration answered);
  // Only the first of each outcome needs a `why`.
  void add_failure(Duration due, Outcome outcome, std::string_view why);
  bool needs_why(Duration due, Outcome outcome) const {
    return due >= Duration::zero() && first_errors_[outcome].empty();
  }

  const Counts& total() const { return total_; }
  // One after another, each slice_length() long.
  const std::vector<Counts>& slices() const { return slices_; }
  Duration slice_length() const { return slice_length_; }
  // The answers that came back within the duration, whenever their requests were due.
  uint64_t answers_within() const { return answers_within_; }
  const ByOutcome<std::string>& first_errors() const { return first_errors_; }

 private:
  Counts& slice_at(Duration due);

  std::optional<Duration> slo_;
  Duration duration_;
  Duration slice_length_;
  Counts total_;
  std::vector<Counts> slices_;
  uint64_t answers_within_ = 0;
  ByOutcome<std::string> first_errors_;
};

struct Measurement {
  // Less than the scenario's, if the run was cut short.
  Duration duration{0};
  // One for each stream.
  std::vector<Tally> tallies;
  // From when each open-loop request was due until the generator got to it.
  Histogram send_lag;
  // The part of a core that the generator used.
  double cpu = 0;
  size_t connections = 0;
  uint64_t held_back = 0;
  uint64_t unopened = 0;
  std::string unopened_because;
};

}  // namespace rateio::load
