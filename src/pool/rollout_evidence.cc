#include "pool/rollout_evidence.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace rateio::pool {
namespace {

// The odds against each kind of mistake. A canary that passes wrongly is still judged in the next
// step, and a rollback is final.
constexpr double kProofOfFault = 10'000;
constexpr double kProofOfFitness = 20;

// The best stake depends on how large and noisy the effect is, so each has a purse of its own.
constexpr auto kStakes = std::to_array({0.95, 0.5, 0.25, 0.1, 0.04});
// Beyond any proof, and low enough to be lost soon after a change.
constexpr double kFullestPurse = 100 * kProofOfFault;

constexpr double kBucketsAnOctave = 16;
constexpr size_t kMostKeptInARound = 32;
constexpr uint64_t kFewestForATail = 40;
// How many more of its requests than of the stable version's may be in the tail.
constexpr double kTailFault = 0.01;
constexpr double kTailFitness = 0.03;

constexpr size_t kMostNeighbours = 32;
constexpr uint32_t kOtherNeighbours = UINT32_MAX;
constexpr double kSuspiciousExcess = 3;
constexpr int64_t kSlicesAStep = 600;
constexpr Duration kShortestPause = std::chrono::milliseconds(20);
constexpr Duration kLongestSlice = std::chrono::seconds(30);
constexpr int64_t kFewestPairs = 100;
constexpr int64_t kMostPairs = 600;

double ratio(uint64_t part, uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

// Most rounds are to have a request of each version.
uint32_t moments_for(RolloutStep step) {
  const double rarer =
      step.is_shadow ? step.part / (1 + step.part) : std::min(step.part, 1 - step.part);
  return std::max(4U, static_cast<uint32_t>(std::lround(1.5 / rarer)));
}

}  // namespace

void Bet::add(double value, double line) {
  // The 1 is paid in over time, in parts that add up to it. So one who has lost for a day still has
  // something to bet when things change.
  const auto round = static_cast<double>(++rounds_);
  const double allowance = 1 / (round * (round + 1));
  const double gain = (value - line) / (1 + line);
  for (size_t i = 0; i < kStakes.size(); ++i) {
    purses_[i] = std::min(kFullestPurse, (purses_[i] + allowance) * (1 + kStakes[i] * gain));
  }
}

double Bet::wealth() const {
  return std::accumulate(purses_.begin(), purses_.end(), 0.0) / kStakes.size();
}

void Spread::add(Duration duration) {
  const double octaves = std::log2(std::max(1.0, to_seconds(duration) * 1e6));
  ++buckets_[std::min(kBuckets - 1, static_cast<size_t>(octaves * kBucketsAnOctave))];
  ++count_;
}

std::optional<Duration> Spread::quantile(double part) const {
  if (count_ == 0) return std::nullopt;
  const auto rank = static_cast<uint64_t>(part * static_cast<double>(count_ - 1));
  size_t bucket = 0;
  for (uint64_t below = buckets_[0]; below <= rank;) below += buckets_[++bucket];
  return scaled(std::chrono::microseconds(1),
                std::exp2((static_cast<double>(bucket) + 0.5) / kBucketsAnOctave));
}

VersionTest::VersionTest(const RolloutTerms& terms, RolloutStep step, uint64_t seed)
    : errors_tolerance_(terms.errors),
      latency_tolerance_(terms.latency),
      slack_(terms.latency_slack),
      is_shadow_(step.is_shadow),
      moments_a_round_(moments_for(step)),
      random_(seed) {}

void VersionTest::note(const RolloutSample& sample) {
  using enum RolloutSample::End;
  // It is left from another step, or from before the canary was known to fit.
  if (sample.is_canary && sample.is_copy != is_shadow_) return;
  // A copy starves whenever anyone else wants the device.
  if (is_shadow_ && (sample.end == kRefused || sample.end == kLeft)) return;

  // A round must not end on whose turn it is, or the rarer version would always come last in it,
  // and so be behind the longer queue in a burst. A batch is one moment, since it shares its fate.
  if (std::exchange(last_moment_, sample.ended) != sample.ended) {
    if (moments_ == moments_a_round_) end_round();
    ++moments_;
  }
  for (Tally* tally : {&tallies_[sample.is_canary], &round_[sample.is_canary]}) {
    ++tally->requests;
    tally->answered += sample.end == kAnswered;
    tally->errors += sample.end == kFailed || sample.end == kRefused;
  }
  if (is_shadow_) {
    add(latency_.sides[sample.is_canary], sample.device_time, sample.run_rows);
  } else {
    add(latency_.sides[sample.is_canary], sample.latency, sample.work_class);
    add(next_token_.sides[sample.is_canary], sample.next_token, sample.work_class);
  }
}

void VersionTest::add(Side& side, std::optional<Duration> time, uint32_t group) {
  if (!time) return;
  side.spread.add(*time);
  if (++side.seen <= kMostKeptInARound) {
    side.kept.push_back({*time, group});
  } else if (const uint64_t place = random_() % side.seen; place < kMostKeptInARound) {
    side.kept[place] = {*time, group};
  }
}

void VersionTest::end_round() {
  judge_errors();
  round_ = {};
  moments_ = 0;
  for (Timing* timing : {&latency_, &next_token_}) {
    judge(*timing);
    for (Side& side : timing->sides) {
      side.kept.clear();
      side.seen = 0;
    }
    const Spread& stable = timing->sides[0].spread;
    if (stable.count() >= kFewestForATail) timing->tail_start = stable.quantile(0.95);
  }
}

void VersionTest::judge_errors() {
  const auto& [stable, canary] = round_;
  if (stable.requests == 0 || canary.requests == 0) return;
  const double more = ratio(canary.errors, canary.requests) - ratio(stable.errors, stable.requests);
  errors_.worse.add(more, errors_tolerance_);
  errors_.within.add(-more, -2 * errors_tolerance_);
}

Duration VersionTest::allowed(Duration stable, int tolerances) const {
  return scaled(stable, 1 + tolerances * latency_tolerance_) + tolerances * slack_;
}

// It counts who was slower and never by how much, so no outlier outweighs another request.
void VersionTest::judge(Timing& timing) const {
  const std::vector<Reading>& stable = timing.sides[0].kept;
  const std::vector<Reading>& canary = timing.sides[1].kept;
  uint64_t pairs = 0;
  uint64_t beyond_one = 0;
  uint64_t beyond_two = 0;
  for (const Reading& old : stable) {
    const Duration one = allowed(old.time, 1);
    const Duration two = allowed(old.time, 2);
    for (const Reading& own : canary) {
      if (own.group != old.group) continue;
      ++pairs;
      beyond_one += own.time > one;
      beyond_two += own.time > two;
    }
  }
  if (pairs == 0) return;
  ++timing.rounds;
  timing.median.worse.add(2 * ratio(beyond_one, pairs) - 1, 0);
  timing.median.within.add(1 - 2 * ratio(beyond_two, pairs), 0);

  if (is_shadow_ || !timing.tail_start) return;
  const auto part_beyond = [](const std::vector<Reading>& readings, Duration limit) {
    const auto is_beyond = [&](const Reading& reading) { return reading.time > limit; };
    return ratio(std::ranges::count_if(readings, is_beyond), readings.size());
  };
  const Duration start = *timing.tail_start;
  const double usual = part_beyond(stable, start);
  timing.tail.worse.add(part_beyond(canary, allowed(start, 1)) - usual, kTailFault);
  timing.tail.within.add(usual - part_beyond(canary, allowed(start, 2)), -kTailFitness);
}

std::optional<std::string> VersionTest::fault_in(const Timing& timing, std::string_view name) {
  const bool is_median = timing.median.worse.wealth() >= kProofOfFault;
  if (!is_median && timing.tail.worse.wealth() < kProofOfFault) return std::nullopt;
  const auto figure = [&](const Side& side) {
    return to_string(*side.spread.quantile(is_median ? 0.5 : 0.95));
  };
  return fmt::format("its {} {} was {}, against the stable version's {}",
                     is_median ? "median" : "p95", name, figure(timing.sides[1]),
                     figure(timing.sides[0]));
}

std::optional<std::string> VersionTest::fault() const {
  if (errors_.worse.wealth() >= kProofOfFault) {
    return fmt::format("it had errors in {} of {} requests, against the stable version's {} of {}",
                       tallies_[1].errors, tallies_[1].requests, tallies_[0].errors,
                       tallies_[0].requests);
  }
  if (is_shadow_) return fault_in(latency_, "device time");
  const bool has_tokens = next_token_.sides[0].spread.count() > 0;
  if (auto found = fault_in(latency_, has_tokens ? "time to the first token" : "latency")) {
    return found;
  }
  return fault_in(next_token_, "time to the next token");
}

std::optional<std::string_view> VersionTest::doubt() const {
  const auto is_open = [](const Claim& claim) { return claim.within.wealth() < kProofOfFitness; };
  if (is_open(errors_)) return "errors";
  // Copies may never be batched as their originals are, and so never be comparable.
  if (is_shadow_) return std::nullopt;
  if (is_open(latency_.median) || is_open(latency_.tail)) return "latency";
  // Where few requests have a second token, those few hold nothing up.
  const bool is_usual = 4 * next_token_.rounds >= latency_.rounds;
  if (is_usual && (is_open(next_token_.median) || is_open(next_token_.tail))) {
    return "time to the next token";
  }
  return std::nullopt;
}

std::optional<Duration> VersionTest::latency(bool of_canary, double quantile) const {
  return is_shadow_ ? std::nullopt : latency_.sides[of_canary].spread.quantile(quantile);
}

NeighbourTest::NeighbourTest(const RolloutTerms& terms, uint64_t seed)
    : tolerance_(terms.neighbours), step_time_(terms.step_time), random_(seed) {}

void NeighbourTest::note(uint32_t neighbour, bool has_missed, Time now) {
  if (!neighbours_.contains(neighbour)) {
    if (neighbours_.size() >= kMostNeighbours) {
      neighbour = kOtherNeighbours;
    } else if (!has_missed) {
      return;
    }
  }
  Neighbour& own = neighbours_[neighbour];
  if (has_missed) own.last_miss = now;
  if (!is_paused()) own.excess = std::max(0.0, own.excess + (has_missed ? 1 : 0) - tolerance_);
  // A slice starts with what the one before has left in the queues.
  if (!half_ || now < slice_start_ + slice_ / 4) return;
  Rate& rate = own.pair[is_paused()];
  ++rate.requests;
  rate.misses += has_missed;
}

void NeighbourTest::advance(Time now, Duration canary_takes) {
  if (half_ && now < slice_start_ + slice_) return;
  slice_start_ = now;
  if (half_ == 0) {
    half_ = 1;
    return;
  }
  if (half_) end_pair();
  half_.reset();
  slice_ = std::clamp(std::max(step_time_ / kSlicesAStep, 4 * canary_takes), kShortestPause,
                      kLongestSlice);
  for (auto& [id, neighbour] : neighbours_) {
    if (wants_pair(neighbour, now)) half_ = 0;
  }
  if (half_) paused_half_ = static_cast<int>(random_() % 2);
}

bool NeighbourTest::wants_pair(Neighbour& neighbour, Time now) const {
  if (now - neighbour.last_miss > std::max(step_time_, 20 * slice_)) neighbour.excess = 0;
  if (neighbour.excess >= kSuspiciousExcess) neighbour.is_suspect = true;
  if (neighbour.excess == 0) {
    neighbour.is_suspect = false;
    neighbour.pairs = 0;
  }
  // One that misses its SLO whatever the canary does must not hold it up for ever.
  const int64_t most = std::clamp<int64_t>(5 * step_time_ / slice_, kFewestPairs, kMostPairs);
  if (!neighbour.is_suspect || std::cmp_greater_equal(neighbour.pairs, most)) return false;
  ++neighbour.pairs;
  return true;
}

void NeighbourTest::end_pair() {
  for (auto& [id, neighbour] : neighbours_) {
    const std::array<Rate, 2> pair = std::exchange(neighbour.pair, {});
    if (pair[0].requests == 0 || pair[1].requests == 0) continue;
    for (size_t half = 0; half < pair.size(); ++half) {
      neighbour.total[half].requests += pair[half].requests;
      neighbour.total[half].misses += pair[half].misses;
    }
    neighbour.harmed.add(pair[0].value() - pair[1].value(), tolerance_);
    if (neighbour.harmed.wealth() < kProofOfFault) continue;
    fault_ = fmt::format(
        "a neighbour missed its SLO in {:.1f}% of requests beside it, against {:.1f}% while it was "
        "paused",
        100 * neighbour.total[0].value(), 100 * neighbour.total[1].value());
  }
}

}  // namespace rateio::pool
