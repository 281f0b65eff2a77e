// The statistics of one step of a rollout. Each may be read after every request, and all take
// constant memory.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <random>
#include <string>

#include "pool/rollout_terms.h"

namespace rateio::pool {

// Evidence that values from -1 to 1 have a mean above a line: the wealth of one who starts with 1
// and keeps betting so. If the mean is never above it, the odds that the wealth ever reaches N are
// at most 1 in N (Ville's inequality), whatever the values' distribution.
class Bet {
 public:
  // Requires a line above -1.
  void add(double value, double line);
  double wealth() const;

 private:
  std::array<double, 5> purses_{};
  uint64_t rounds_ = 0;
};

// Any number of durations. A quantile is within 3%.
class Spread {
 public:
  void add(Duration duration);
  uint64_t count() const { return count_; }
  std::optional<Duration> quantile(double part) const;

 private:
  static constexpr size_t kBuckets = 512;

  std::array<uint64_t, kBuckets> buckets_{};
  uint64_t count_ = 0;
};

// The end of a request that went to one of the two versions at random, or of a copy of one.
struct RolloutSample {
  // kRefused is for lack of time, memory or quota, and kLeft is by its client.
  enum class End { kAnswered, kFailed, kRefused, kLeft };

  bool is_canary = false;
  bool is_copy = false;
  End end = End::kAnswered;
  // The same for all the requests of a run.
  Time ended;
  // From its arrival, less its wait for a load.
  Duration whole{};
  // To its first token, where it has one. These three are absent where they say nothing.
  std::optional<Duration> latency;
  std::optional<Duration> next_token;
  // For one row, in a run of `run_rows`.
  std::optional<Duration> device_time;
  uint32_t run_rows = 1;
  uint32_t work_class = 0;
};

// Compares the two versions in rounds of a few requests each. Within a round both meet the same
// load, and only chance says which got a request, so equal versions tie however the load varies.
class VersionTest {
 public:
  struct Tally {
    uint64_t requests = 0;
    uint64_t answered = 0;
    uint64_t errors = 0;
  };

  VersionTest(const RolloutTerms& terms, RolloutStep step, uint64_t seed);

  void note(const RolloutSample& sample);

  // How the canary is proven to be beyond a tolerance, if it is.
  std::optional<std::string> fault() const;
  // In what it is not yet proven to be within twice the tolerance, if anything.
  std::optional<std::string_view> doubt() const;

  const Tally& tally(bool of_canary) const { return tallies_[of_canary]; }
  // Absent in a shadow step.
  std::optional<Duration> latency(bool of_canary, double quantile) const;

 private:
  struct Claim {
    Bet worse;
    Bet within;
  };
  struct Reading {
    Duration time{};
    // Only readings of one group are compared.
    uint32_t group = 0;
  };
  // One version's readings.
  struct Side {
    Spread spread;
    // A fair sample of the `seen` in this round.
    std::vector<Reading> kept;
    uint64_t seen = 0;
  };
  struct Timing {
    std::array<Side, 2> sides;
    Claim median;
    Claim tail;
    // The stable version's p95 before this round.
    std::optional<Duration> tail_start;
    uint64_t rounds = 0;
  };

  void add(Side& side, std::optional<Duration> time, uint32_t group);
  void end_round();
  void judge_errors();
  void judge(Timing& timing) const;
  Duration allowed(Duration stable, int tolerances) const;
  static std::optional<std::string> fault_in(const Timing& timing, std::string_view name);

  double errors_tolerance_;
  double latency_tolerance_;
  Duration slack_;
  bool is_shadow_;
  uint32_t moments_a_round_;
  std::minstd_rand random_;

  // Each pair is by RolloutSample::is_canary.
  std::array<Tally, 2> tallies_;
  std::array<Tally, 2> round_;
  uint32_t moments_ = 0;
  Time last_moment_;
  Claim errors_;
  // In a shadow step it holds device time.
  Timing latency_;
  Timing next_token_;
};

// Finds out whether the canary makes other models miss their SLOs. A miss beside the canary proves
// nothing, since a load spike brings more of both. So while a neighbour misses too many, time is
// cut into pairs of slices, and a coin picks the one of each in which the canary gets no traffic.
class NeighbourTest {
 public:
  NeighbourTest(const RolloutTerms& terms, uint64_t seed);

  // Call advance() first.
  void note(uint32_t neighbour, bool has_missed, Time now);
  // `canary_takes` is the usual time of one of its requests.
  void advance(Time now, Duration canary_takes);

  // The step must not end meanwhile.
  bool is_probing() const { return half_.has_value(); }
  bool is_paused() const { return half_ && *half_ == paused_half_; }
  const std::optional<std::string>& fault() const { return fault_; }

 private:
  struct Rate {
    uint64_t requests = 0;
    uint64_t misses = 0;

    double value() const { return static_cast<double>(misses) / static_cast<double>(requests); }
  };
  struct Neighbour {
    // Its misses beyond the tolerance since it last had none to spare.
    double excess = 0;
    bool is_suspect = false;
    Time last_miss;
    uint32_t pairs = 0;
    // By is_paused(): in this pair of slices, and in all.
    std::array<Rate, 2> pair;
    std::array<Rate, 2> total;
    Bet harmed;
  };

  void end_pair();
  bool wants_pair(Neighbour& neighbour, Time now) const;

  double tolerance_;
  Duration step_time_;
  std::mt19937_64 random_;
  // Only those that have missed.
  std::map<uint32_t, Neighbour> neighbours_;
  std::optional<int> half_;
  int paused_half_ = 0;
  Duration slice_{};
  Time slice_start_;
  std::optional<std::string> fault_;
};

}  // namespace rateio::pool
