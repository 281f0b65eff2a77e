#include "kube/client/pacing.h"

#include <algorithm>

namespace rateio::kube {
namespace {

constexpr Duration kFirstBackoff = std::chrono::milliseconds(100);
constexpr Duration kLongestBackoff = std::chrono::seconds(5);
constexpr Duration kLongestRetrying = std::chrono::minutes(1);
// Some three seconds' worth, so that a person soon hears that the server is down.
constexpr int kMostFailures = 5;

}  // namespace

TokenBucket::TokenBucket(double per_second, uint32_t burst)
    : interval_(scaled(std::chrono::seconds(1), 1 / per_second)),
      filling_(
          scaled(interval_, std::min<double>(burst, to_seconds(kLongestDuration) * per_second))) {}

Time TokenBucket::take(Time time) {
  empty_at_ = std::max(empty_at_, time - filling_) + interval_;
  return std::max(empty_at_, time);
}

Duration Backoff::next() {
  const Duration whole = std::min(kFirstBackoff * (1 << steps_), kLongestBackoff);
  if (whole < kLongestBackoff) ++steps_;
  return scaled(whole, std::uniform_real_distribution(0.5, 1.0)(random_));
}

bool TryOutcome::is_overload() const {
  const auto is_budget = [](Field cause) { return cause["reason"].text() == "DisruptionBudget"; };
  return reply.status == 429 &&
         std::ranges::none_of(Field(reply.body)["details"]["causes"].items(), is_budget);
}

Retries::Retries(Verb verb, Time first_try, uint32_t seed)
    : only_reads_(verb == Verb::kGet), deadline_(first_try + kLongestRetrying), backoff_(seed) {}

bool Retries::is_worth_it(const TryOutcome& outcome) {
  using enum TryOutcome::Fault;
  if (outcome.is_overload()) return true;
  if (outcome.has_new_credential) return !std::exchange(has_changed_credential_, true);
  const bool may_pass =
      outcome.fault == kCut || outcome.fault == kTimeout || outcome.reply.status >= 500;
  return (outcome.fault == kUnsent || (only_reads_ && may_pass)) && ++failures_ <= kMostFailures;
}

std::optional<Time> Retries::after(const TryOutcome& outcome, Time time) {
  if (!is_worth_it(outcome)) return std::nullopt;
  if (!outcome.has_new_credential) {
    time += outcome.retry_after.value_or(Duration(0)) + backoff_.next();
  }
  return time < deadline_ ? std::optional(time) : std::nullopt;
}

bool Hush::allows(const std::string& text, Time time) {
  constexpr size_t kMostTexts = 20;
  std::erase_if(until_, [&](const auto& entry) { return entry.second <= time; });
  return until_.size() < kMostTexts && until_.emplace(text, time + std::chrono::minutes(10)).second;
}

}  // namespace rateio::kube
