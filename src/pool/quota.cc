#include "pool/quota.h"

#include <algorithm>

namespace rateio::pool {
namespace {

// Uses this close together count as one, which bounds their number.
constexpr Duration kResolution = kQuotaWindow / 100;

constexpr Duration kMinute = std::chrono::minutes(1);

Duration from_seconds(double seconds) {
  return scaled(std::chrono::seconds(1), std::min(seconds, to_seconds(kLongestDuration)));
}

}  // namespace

void Quota::configure(const QuotaSettings& settings, uint32_t lanes, Time now) {
  const std::optional<double> rate = settings.requests_per_second;
  interval_ = rate ? from_seconds(1 / *rate) : Duration::zero();
  burst_ = from_seconds(to_seconds(interval_) * (settings.burst - 1)) + Duration(1);
  next_request_ = std::min(next_request_, now + burst_ + interval_);
  tokens_per_minute_ = settings.tokens_per_minute;
  part_ = settings.device_time;
  lanes_ = lanes;
  set_budget(now);
}

void Quota::set_upstreams(uint32_t servers, bool has_local_model, Time now) {
  servers_ = servers;
  has_local_model_ = has_local_model || servers == 0;
  set_budget(now);
}

void Quota::set_budget(Time now) {
  const uint32_t lanes = servers_ + (has_local_model_ ? lanes_ : 0);
  budget_ = part_.transform(
      [&](double part) { return std::max(Duration(1), scaled(kQuotaWindow, part * lanes)); });
  spent_until_ = {};
  if (budget_) charge({}, now);
}

std::optional<Refusal> Quota::refusal(Duration waiting_work, Time now) {
  if (interval_ > Duration::zero() && next_request_ - burst_ > now) {
    return Refusal{Outcome::kOverRateQuota, next_request_ - burst_ - now};
  }
  if (!budget_) return std::nullopt;
  forget_old_uses(now);
  const Duration wait = time_until_room(waiting_work, now);
  if (wait > Duration::zero()) return Refusal{Outcome::kOverDeviceTimeQuota, wait};
  return std::nullopt;
}

void Quota::count_request(Time now) { next_request_ = std::max(next_request_, now) + interval_; }

Duration Quota::time_to_earn(uint64_t tokens) const {
  return from_seconds(60 * static_cast<double>(tokens) / static_cast<double>(*tokens_per_minute_));
}

std::optional<Refusal> Quota::token_refusal(uint64_t tokens, Time now) const {
  if (!tokens_per_minute_) return std::nullopt;
  if (tokens > *tokens_per_minute_) return Refusal{Outcome::kOverTokenQuota};
  const Duration wait = std::max(earned_at_, now) - now + time_to_earn(tokens) - kMinute;
  if (wait > Duration::zero()) return Refusal{Outcome::kOverTokenQuota, wait};
  return std::nullopt;
}

void Quota::count_tokens(uint64_t tokens, Time now) {
  if (tokens_per_minute_) earned_at_ = std::max(earned_at_, now) + time_to_earn(tokens);
}

void Quota::return_tokens(uint64_t tokens) {
  if (tokens_per_minute_) earned_at_ -= time_to_earn(tokens);
}

Time Quota::throttled_until() const {
  return tokens_per_minute_ ? earned_at_ - 2 * kMinute : Time::min();
}

void Quota::charge(Duration device_time, Time now) {
  if (!budget_) return;
  forget_old_uses(now);
  debt_ += device_time;
  while (debt_ < Duration::zero() && !uses_.empty()) {
    const Duration refund = std::min(-debt_, uses_.back().time);
    debt_ += refund;
    used_ -= refund;
    uses_.back().time -= refund;
    if (uses_.back().time == Duration::zero()) uses_.pop_back();
  }
  debt_ = std::max(debt_, Duration::zero());
  record(std::min(debt_, *budget_ - used_), now);
  spent_until_ = now + time_until_room({}, now);
}

void Quota::forget_old_uses(Time now) {
  while (!uses_.empty() && uses_.front().at + kQuotaWindow <= now) {
    const Use old = uses_.front();
    uses_.pop_front();
    used_ -= old.time;
    record(std::min(debt_, *budget_ - used_), old.at + kQuotaWindow);
  }
}

void Quota::record(Duration device_time, Time at) {
  if (device_time <= Duration::zero()) return;
  if (uses_.empty() || uses_.back().at + kResolution <= at) uses_.push_back({at});
  uses_.back().time += device_time;
  used_ += device_time;
  debt_ -= device_time;
}

Duration Quota::time_until_room(Duration more, Time now) const {
  Duration excess = used_ + debt_ + more - *budget_;
  if (excess < Duration::zero()) return {};
  // Each whole budget of it takes a window to work off.
  const auto windows = excess / *budget_;
  excess %= *budget_;
  Duration wait = kQuotaWindow;
  for (const Use& use : uses_) {
    excess -= use.time;
    if (excess >= Duration::zero()) continue;
    wait = use.at + kQuotaWindow - now;
    break;
  }
  return wait + from_seconds(to_seconds(kQuotaWindow) * static_cast<double>(windows));
}

}  // namespace rateio::pool
