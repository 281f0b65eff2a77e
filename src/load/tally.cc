#include "load/tally.h"

#include <algorithm>
#include <numeric>

namespace rateio::load {
namespace {

// Enough for a plot, with enough requests in each for a percentile.
constexpr int kSlices = 40;

bool exceeds(Duration time, std::optional<Duration> slo) { return slo && time > *slo; }

void add(TokenCounts& sum, TokenCounts more) {
  sum.prompt += more.prompt;
  sum.output += more.output;
}

}  // namespace

uint64_t Counts::requests() const { return std::reduce(outcomes.begin(), outcomes.end()); }

Tally::Tally(std::optional<Duration> slo, Duration duration, TokenSlo token_slo)
    : slo_(slo),
      token_slo_(token_slo),
      duration_(duration),
      slice_length_((duration + Duration(kSlices - 1)) / kSlices) {}

Counts& Tally::slice_at(Duration due) {
  const auto index = static_cast<size_t>(std::min<int64_t>(due / slice_length_, kSlices - 1));
  slices_.resize(std::max(slices_.size(), index + 1));
  return slices_[index];
}

// An event may hold several tokens, so the server's count is spread over the events.
void Tally::add_flow(Duration answered, const Answer& answer) {
  const std::vector<Duration>& times = answer.times;
  if (is_within(times.empty() ? answered : times.front())) {
    tokens_.prompt_within += answer.tokens.prompt;
  }
  if (times.empty()) return;
  const auto within = std::ranges::count_if(times, [&](Duration time) { return is_within(time); });
  tokens_.output_within += static_cast<double>(answer.tokens.output) * static_cast<double>(within) /
                           static_cast<double>(times.size());
}

bool Tally::add_tokens(Duration due, const Answer& answer) {
  add(tokens_.wanted, answer.wanted);
  add(tokens_.counted, answer.tokens);
  tokens_.cached += answer.cached_tokens;
  tokens_.without_usage += answer.has_usage ? 0 : 1;
  if (answer.times.empty()) return true;
  const Duration first = answer.times.front() - due;
  for (Counts* counts : {&total_, &slice_at(due)}) {
    counts->first_token.add(first);
    for (const Duration gap : answer.gaps) counts->next_token.add(gap);
  }
  const auto choices = static_cast<int64_t>(answer.times.size() - answer.gaps.size());
  const int64_t later = static_cast<int64_t>(answer.tokens.output) - choices;
  if (later > 0 && !answer.gaps.empty()) {
    tokens_.time_per_token.add(std::reduce(answer.gaps.begin(), answer.gaps.end()) / later);
  }
  const bool late_first = exceeds(first, token_slo_.first_token);
  const bool late_next = exceeds(answer.longest_gap, token_slo_.next_token);
  tokens_.late_first += late_first ? 1 : 0;
  tokens_.late_next += late_next ? 1 : 0;
  return !late_first && !late_next;
}

void Tally::add_answer(Duration due, Duration answered, const Answer* answer) {
  if (is_within(answered)) ++answers_within_;
  if (answer) add_flow(answered, *answer);
  if (due < Duration::zero()) return;
  const Duration latency = answered - due;
  const bool kept_tokens = !answer || add_tokens(due, *answer);
  const bool on_time = kept_tokens && !exceeds(latency, slo_);
  if (answer && on_time) add(tokens_.on_time, answer->tokens);
  for (Counts* counts : {&total_, &slice_at(due)}) {
    ++counts->outcomes[on_time ? kOnTime : kLate];
    counts->latency.add(latency);
  }
}

bool Tally::is_overdue(Duration due, Duration time, const Answer* answer) const {
  if (exceeds(time - due, slo_)) return true;
  if (!answer || answer->times.empty()) return exceeds(time - due, token_slo_.first_token);
  return exceeds(answer->times.front() - due, token_slo_.first_token) ||
         exceeds(std::max(answer->longest_gap, time - answer->times.back()), token_slo_.next_token);
}

void Tally::add_failure(Duration due, Outcome outcome, std::string_view why) {
  if (due < Duration::zero()) return;
  if (needs_why(due, outcome)) first_errors_[outcome] = why;
  ++total_.outcomes[outcome];
  ++slice_at(due).outcomes[outcome];
}

}  // namespace rateio::load
