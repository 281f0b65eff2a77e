// What one run counted. Times are from the end of the warm-up.
#pragma once

#include <optional>

#include "load/answer.h"
#include "load/histogram.h"
#include "load/outcome.h"

namespace rateio::load {

// The requests that were due in some stretch of time.
struct Counts {
  ByOutcome<uint64_t> outcomes{};
  // Of those that were answered.
  Histogram latency;
  Histogram first_token;
  // Has every gap of every answer.
  Histogram next_token;

  uint64_t requests() const;
  uint64_t missed() const { return requests() - outcomes[kOnTime]; }
};

// Of a language model's answers to the requests that were due within the duration.
struct TokenTotals {
  TokenCounts wanted;
  TokenCounts counted;
  // Of those that were on time.
  TokenCounts on_time;
  uint64_t cached = 0;
  // Numbers of answers.
  uint64_t without_usage = 0;
  uint64_t late_first = 0;
  uint64_t late_next = 0;
  // The mean time that each answer took for a token after its first.
  Histogram time_per_token;
  // The tokens that came within the duration, whenever their requests were due. A prompt's come
  // with the first token of its answer.
  uint64_t prompt_within = 0;
  double output_within = 0;
};

class Tally {
 public:
  // For a stream whose run is meant to last `duration`.
  Tally(std::optional<Duration> slo, Duration duration, TokenSlo token_slo = {});

  // Only a language model has an `answer`.
  void add_answer(Duration due, Duration answered, const Answer* answer = nullptr);
  // Only the first of each outcome needs a `why`.
  void add_failure(Duration due, Outcome outcome, std::string_view why);
  bool needs_why(Duration due, Outcome outcome) const {
    return due >= Duration::zero() && first_errors_[outcome].empty();
  }

  // Whether a request that is still in flight at `time` has missed an SLO already.
  bool is_overdue(Duration due, Duration time, const Answer* answer) const;

  const TokenTotals& tokens() const { return tokens_; }
  const Counts& total() const { return total_; }
  // One after another, each slice_length() long.
  const std::vector<Counts>& slices() const { return slices_; }
  Duration slice_length() const { return slice_length_; }
  // The answers that came back within the duration, whenever their requests were due.
  uint64_t answers_within() const { return answers_within_; }
  const ByOutcome<std::string>& first_errors() const { return first_errors_; }

 private:
  Counts& slice_at(Duration due);
  bool is_within(Duration time) const { return time >= Duration::zero() && time < duration_; }
  void add_flow(Duration answered, const Answer& answer);
  // Whether it kept the SLOs on tokens.
  bool add_tokens(Duration due, const Answer& answer);

  std::optional<Duration> slo_;
  TokenSlo token_slo_;
  Duration duration_;
  Duration slice_length_;
  Counts total_;
  TokenTotals tokens_;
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
