#include "load/tally.h"

#include <algorithm>
#include <numeric>

namespace rateio::load {
namespace {

// Enough for a plot, with enough requests in each for a percentile.
constexpr int kSlices = 40;

}  // namespace

uint64_t Counts::requests() const { return std::reduce(outcomes.begin(), outcomes.end()); }

Tally::Tally(std::optional<Duration> slo, Duration duration)
    : slo_(slo), duration_(duration), slice_length_((duration + Duration(kSlices - 1)) / kSlices) {}

Counts& Tally::slice_at(Duration due) {
  const auto index = static_cast<size_t>(std::min<int64_t>(due / slice_length_, kSlices - 1));
  slices_.resize(std::max(slices_.size(), index + 1));
  return slices_[index];
}

void Tally::add_answer(Duration due, Duration answered) {
  if (answered >= Duration::zero() && answered < duration_) ++answers_within_;
  if (due < Duration::zero()) return;
  const Duration latency = answered - due;
  for (Counts* counts : {&total_, &slice_at(due)}) {
    ++counts->outcomes[slo_ && latency > *slo_ ? kLate : kOnTime];
    counts->latency.add(latency);
  }
}

void Tally::add_failure(Duration due, Outcome outcome, std::string_view why) {
  if (due < Duration::zero()) return;
  if (needs_why(due, outcome)) first_errors_[outcome] = why;
  ++total_.outcomes[outcome];
  ++slice_at(due).outcomes[outcome];
}

}  // namespace rateio::load
