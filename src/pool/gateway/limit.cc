#include "pool/gateway/limit.h"

#include <algorithm>
#include <cmath>

namespace rateio::pool::gateway {
namespace {

// With one, a server would idle while its answer and the next request travel.
constexpr uint32_t kLeastLimit = 2;

// A round has this many samples, and one for each place. It waits for three times as many, since
// batches make a few of them lumpy, but no longer than kLongRound.
constexpr uint32_t kLeastSamples = 8;
constexpr Duration kShortestRound = std::chrono::milliseconds(40);
constexpr Duration kLongRound = std::chrono::milliseconds(500);

// A trial that is still undecided ends at the first number, or at the second if it is slow.
constexpr uint32_t kMostPairs = 16;
constexpr uint32_t kMostSlowPairs = 4;
constexpr Duration kSlowTrial = std::chrono::seconds(3);

constexpr uint32_t kShortestRest = 4;
constexpr uint32_t kLongestRest = 32;
constexpr int kPauseInTrials = 4;
constexpr Duration kLongestRestTime = std::chrono::seconds(30);

// Of throughput: what doubling must gain, and what a quarter less may lose.
constexpr double kWorthDoubling = 0.035;
constexpr double kBearableLoss = 0.015;
// A stream's throughput is taken to be how many have begun, which grows in whole steps.
constexpr double kWorthMoreStreams = 0.08;
constexpr double kBearableLossOfStreams = 0.03;
constexpr double kLargeGain = 0.1;
constexpr double kDoubt = 0.03;
constexpr double kChangeOfCapacity = 0.55;

}  // namespace

double Limit::Round::throughput() const {
  return std::log(is_of_streams() ? begun / busy : work / share);
}

double Limit::Round::delay() const {
  return std::log(is_of_streams() ? in_flight / begun : latency / work);
}

void Limit::configure(uint32_t most, bool is_fixed) {
  most_ = most;
  is_fixed_ = is_fixed;
  if (level_ <= most && limit_ <= most) return;
  trial_.reset();
  level_ = limit_ = std::min(limit_, most);
}

void Limit::pass_time(Time now) {
  const double seconds = in_flight_ > 0 ? to_seconds(now - now_) : 0;
  now_ = now;
  round_.busy += seconds;
  round_.in_flight += seconds * in_flight_;
  round_.begun += seconds * begun_;
}

uint64_t Limit::note_sent(Time now, bool is_shared) {
  pass_time(now);
  if (next_ticket_ == 0) round_.start = now;
  ++round_.sent;
  round_.is_shared = round_.is_shared || is_shared;
  if (++in_flight_ >= level_) ++round_.sent_to_the_limit;
  round_.peak = std::max(round_.peak, in_flight_);
  return next_ticket_++;
}

void Limit::note_begun(Time now) {
  pass_time(now);
  ++begun_;
  // A few more stand ready for the next places, and show whether there are others.
  const uint32_t proven = std::min(most_, begun_ + 1 + begun_ / 8);
  if (proven <= level_) return;
  if (proven > limit_) rest_ = 0;
  tries_more_ = true;
  settle(std::max(limit_, proven), false);
}

void Limit::note_ended(bool had_begun, const std::optional<Sample>& sample, Time now) {
  pass_time(now);
  --in_flight_;
  if (had_begun) --begun_;
  if (is_fixed_ || !sample || sample->ticket < round_.first_ticket) return;
  ++round_.samples;
  if (had_begun) ++round_.streams;
  round_.work += sample->work;
  round_.latency += to_seconds(std::max(sample->latency, Duration(1)));
  round_.share += to_seconds(std::max(sample->share, Duration(1)));
  const Duration length = now - round_.start;
  const uint32_t needed = std::max(kLeastSamples, level_) * (length < kLongRound ? 3 : 1);
  if (round_.samples >= needed && length >= kShortestRound) end_round();
}

bool Limit::note_refused(Time now) {
  pass_time(now);
  if (is_fixed_ || in_flight_ == 0) return false;
  if (!trial_) rest_ = 0;
  settle(std::min(level_, in_flight_), false);
  tries_more_ = true;
  return true;
}

void Limit::start_round(uint32_t level) {
  // The requests that fill a higher level find the queue shorter than it will be. Where there is
  // time, those that share batches with the last level's are passed over too.
  const bool is_quick = round_.latency < round_.samples * to_seconds(kLongRound);
  const uint32_t passed = level - std::min(level, level_) + (is_quick ? level : 0);
  round_ = {.start = now_,
            .first_ticket = level == level_ ? round_.first_ticket : next_ticket_ + passed};
  level_ = level;
}

void Limit::end_round() {
  const bool is_comparable = baseline_ && baseline_->is_of_streams() == round_.is_of_streams();
  if (trial_ && level_ == trial_->to) {
    if (!is_comparable) {
      settle(limit_, false);
      return;
    }
    double gain = round_.throughput() - baseline_->throughput();
    // A server that stalls in one round must not outweigh all the other pairs.
    if (trial_->pairs > 1 && !round_.is_of_streams()) {
      const double usual = trial_->gain / trial_->pairs;
      gain = std::clamp(gain, usual - 3 * noise_, usual + 3 * noise_);
    }
    ++trial_->pairs;
    trial_->gain += gain;
    trial_->rise += round_.delay() - baseline_->delay();
    judge(*trial_);
    return;
  }
  if (is_comparable) {
    const double change = round_.throughput() - baseline_->throughput();
    if (std::abs(change) > std::max(kChangeOfCapacity, 4 * noise_)) {
      too_low_ = std::clamp(too_low_ * std::exp(change), 1.0, too_low_);
      tries_more_ = change > 0;
      rest_ = 0;
      enough_until_ = now_;
    }
    noise_ += (std::min(kChangeOfCapacity, std::abs(change)) - noise_) / 8;
  }
  baseline_ = round_;
  ++rested_;
  if (trial_) {
    start_round(trial_->to);
  } else if (rested_ > rest_ ||
             (rested_ > kShortestRest && now_ - rests_since_ > kLongestRestTime)) {
    start_trial();
  } else {
    start_round(limit_);
  }
}

void Limit::start_trial() {
  const Round& last = *baseline_;
  const uint32_t used = std::min(limit_, last.peak);
  const uint32_t fewer = used - std::min(used, std::max(1U, used / 4));
  const uint32_t more =
      std::min(most_, last.is_of_streams() ? limit_ + 1 + limit_ / 4 : 2 * limit_);
  const bool is_enough = last.is_shared && limit_ >= enough_ && now_ < enough_until_;
  const bool may_rise = more > limit_ && 20 * last.sent_to_the_limit > last.sent && !is_enough;
  // Traffic that comes and goes builds no standing queue, and would only be held up.
  const bool may_fall = fewer >= kLeastLimit && last.in_flight >= 0.75 * used * last.busy;
  if (may_rise && (tries_more_ || !may_fall)) {
    trial_ = {limit_, more, now_};
  } else if (may_fall) {
    trial_ = {used, fewer, now_};
  }
  start_round(trial_ ? trial_->to : limit_);
}

void Limit::judge(Trial trial) {
  const bool is_up = trial.to > trial.from;
  const bool of_streams = round_.is_of_streams();
  // Noise would let the limit wander where it makes no difference. So the further it is from one
  // that was too low, the more it must show to stay there.
  const double doubt =
      std::clamp(kDoubt * std::log2(limit_ / (2 * too_low_)), -kDoubt / 2, 3 * kDoubt);
  const double worth = of_streams ? kWorthMoreStreams : kWorthDoubling + doubt;
  const double bearable = of_streams ? kBearableLossOfStreams : kBearableLoss + doubt * 0.75;
  const double evidence = trial.gain - trial.pairs * (is_up ? worth : -bearable);
  const bool is_sure = std::abs(evidence) > std::max(trial.pairs > 1 ? 0.03 : 0.2, 4 * noise_);
  const bool is_last =
      trial.pairs >= (now_ - trial.start > kSlowTrial ? kMostSlowPairs : kMostPairs);
  // 1 where the added requests only wait, and 0 where latency does not depend on their number.
  const double queueing =
      trial.rise / trial.pairs / std::log(static_cast<double>(trial.to) / trial.from);
  // Where requests come at their own pace, throughput is the same at any limit.
  const bool is_free = queueing < 0.15;
  if (!is_sure && !is_last && !is_free) {
    start_round(limit_);
    return;
  }
  const bool needs_more = is_sure && trial.gain / trial.pairs / (is_up ? 2 : -1) > kDoubt;
  // What was too low may not be any more.
  too_low_ = needs_more ? std::min(trial.from, trial.to) : std::max(1.0, 0.9 * too_low_);
  tries_more_ = is_up;
  uint32_t next = limit_;
  if (!is_up) {
    if (evidence > 0 && queueing > 0.4) next = trial.to;
  } else if (is_free || (is_sure && trial.gain > trial.pairs * kLargeGain)) {
    next = std::clamp(round_.peak, limit_, trial.to);
  } else if (evidence > 0) {
    next = std::clamp(round_.peak, limit_, std::min(trial.to, limit_ + 1 + limit_ / 4));
  }
  // Other tenants wait twice as long in such a trial, so those that gain little are kept rare.
  if (is_up && !of_streams && !is_free && next == limit_) {
    enough_ = trial.from;
    enough_until_ = now_ + std::min(kPauseInTrials * (now_ - trial.start), kLongestRestTime);
  }
  const Round last = round_;
  const bool has_moved = next != limit_;
  if (!has_moved) tries_more_ = !is_up;
  settle(next, has_moved);
  if (next != trial.to) return;
  baseline_ = last;
  start_trial();
}

void Limit::settle(uint32_t limit, bool goes_on) {
  if (limit != limit_) baseline_.reset();
  limit_ = limit;
  trial_.reset();
  rest_ = goes_on ? 0 : std::clamp(2 * rest_, kShortestRest, kLongestRest);
  rested_ = 0;
  rests_since_ = now_;
  start_round(limit);
}

}  // namespace rateio::pool::gateway
