#include "pool/rollout.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

namespace rateio::pool::rollout_test {
namespace {

using namespace std::chrono_literals;
using enum RolloutProgress::Phase;
using End = RolloutSample::End;
using testing::HasSubstr;

// One model at 20 requests a second, and a neighbour at 100, on a simulated clock.
struct World {
  RolloutTerms terms;
  // Of the logarithm of a latency. At 1, p99 is ten times the median.
  double noise = 1;
  double bad_requests = 0;
  // What all latencies are multiplied by, for the nth request.
  std::function<double(uint64_t)> load = [](uint64_t) { return 1; };
  // Does to the canary's sample what is wrong with it, given a lot from 0 to 1.
  std::function<void(RolloutSample&, double)> flaw = [](RolloutSample&, double) {};
  // The neighbour's odds of a miss, by the second and by whether the canary has traffic.
  std::function<double(double, bool)> misses;
};

class Simulation {
 public:
  Simulation(World setting, uint64_t seed)
      : world(std::move(setting)), rollout(world.terms, {}, seed), random_(seed + 1'000'000) {
    rollout.set_fit(true);
  }

  void run(Duration longest) {
    for (const Time end = now + longest; now < end && !rollout.progress().has_ended();) {
      ++requests_;
      const RolloutStep step = rollout.step();
      const bool is_drawn = !rollout.is_paused() && lot() < step.part;
      canary_requests += is_drawn && !step.is_shadow;
      answer(is_drawn && !step.is_shadow, false);
      if (is_drawn && step.is_shadow) answer(true, true);
      for (int i = 0; i < 5; ++i) {
        now += 10ms;
        if (!world.misses) continue;
        const double odds = world.misses(to_seconds(now - Time()), !rollout.is_paused());
        rollout.note_neighbour(7, lot() < odds, now);
      }
      rollout.advance(now);
    }
  }

  World world;
  Rollout rollout;
  Time now;
  uint64_t canary_requests = 0;

 private:
  double lot() { return std::uniform_real_distribution<double>()(random_); }

  Duration draw(Duration median) {
    // One in a hundred is from a tail so heavy that it has no mean.
    const double outlier = lot() < 0.01 ? 1 / std::max(1e-4, lot()) : 1;
    return scaled(median,
                  std::exp(world.noise * normal_(random_)) * outlier * world.load(requests_));
  }

  void answer(bool is_canary, bool is_copy) {
    RolloutSample sample{.is_canary = is_canary,
                         .is_copy = is_copy,
                         .ended = now + Duration(is_copy),
                         .whole = 20ms,
                         .latency = draw(20ms),
                         .next_token = draw(20ms),
                         .device_time = draw(20ms)};
    if (lot() < world.bad_requests) sample.end = End::kFailed;
    if (is_canary) world.flaw(sample, lot());
    rollout.note(sample);
  }

  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  uint64_t requests_ = 0;
};

// Expects the same end under each seed, and prints what it took for docs/rollouts.md.
void expect_end(const World& world, RolloutProgress::Phase end, const std::string& reason = "") {
  const char* asked = std::getenv("RATEIO_TEST_SEEDS");
  const uint64_t seeds = asked != nullptr ? std::stoul(asked) : 5;
  uint64_t as_expected = 0;
  double minutes = 0;
  uint64_t requests = 0;
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    Simulation simulation(world, seed);
    simulation.run(12h);
    const RolloutProgress& progress = simulation.rollout.progress();
    EXPECT_EQ(progress.phase, end) << "seed " << seed << ": " << simulation.rollout.reason({});
    EXPECT_THAT(progress.reason, HasSubstr(reason)) << "seed " << seed;
    as_expected += progress.phase == end;
    minutes += to_seconds(simulation.now - Time()) / 60;
    requests += simulation.canary_requests;
  }
  if (asked == nullptr) return;
  fmt::println("{} of {} as expected; on average {:.1f} minutes, and {} requests to the canary",
               as_expected, seeds, minutes / static_cast<double>(seeds), requests / seeds);
}

void slow_down(std::optional<Duration>& time, double factor) { time = scaled(*time, factor); }

TEST(Rollout, PromotesAnEqualVersionUnderHeavyTailedNoise) { expect_end({}, kPromoted); }

TEST(Rollout, PromotesAnEqualVersionWhenEachRequestOfABurstWaitsLonger) {
  expect_end({.noise = 0.05, .load = [](uint64_t n) { return 1 + n % 50; }}, kPromoted);
}

TEST(Rollout, PromotesAnEqualVersionWhoseClientsSendBadRequests) {
  expect_end({.bad_requests = 0.05}, kPromoted);
}

TEST(Rollout, PromotesAVersionThatIsWorseWithinItsTolerances) {
  const auto flaw = [](RolloutSample& sample, double lot) {
    slow_down(sample.latency, 1.15);
    if (lot < 0.005) sample.end = End::kFailed;
  };
  expect_end({.flaw = flaw}, kPromoted);
}

TEST(Rollout, RollsBackAVersionThatAlwaysFailsBeforeAnyClientMeetsIt) {
  const World world{.flaw = [](RolloutSample& sample, double) { sample.end = End::kFailed; }};
  expect_end(world, kRolledBack, "errors");
  Simulation simulation(world, 1);
  simulation.run(1h);
  EXPECT_EQ(simulation.canary_requests, 0);
}

TEST(Rollout, RollsBackAVersionThatFailsOneRequestInTwenty) {
  const auto flaw = [](RolloutSample& sample, double lot) {
    if (lot < 0.05) sample.end = End::kFailed;
  };
  expect_end({.flaw = flaw}, kRolledBack, "errors");
}

TEST(Rollout, RollsBackAVersionWithTwiceTheLatency) {
  expect_end({.flaw = [](RolloutSample& sample, double) { slow_down(sample.latency, 2); }},
             kRolledBack, "first token");
}

TEST(Rollout, RollsBackAVersionWithTwiceTheTimeToTheNextToken) {
  expect_end({.flaw = [](RolloutSample& sample, double) { slow_down(sample.next_token, 2); }},
             kRolledBack, "next token");
}

TEST(Rollout, RollsBackAShadowWithTwiceTheDeviceTime) {
  expect_end({.flaw = [](RolloutSample& sample, double) { slow_down(sample.device_time, 2); }},
             kRolledBack, "device time");
}

TEST(Rollout, RollsBackAVersionThatIsSlowOnlyInItsTail) {
  const auto flaw = [](RolloutSample& sample, double lot) {
    if (lot < 0.1) slow_down(sample.latency, 30);
  };
  expect_end({.flaw = flaw}, kRolledBack, "p95");
}

TEST(Rollout, RollsBackAVersionThatMakesANeighbourMissItsSlo) {
  expect_end({.misses = [](double, bool has_traffic) { return has_traffic ? 0.1 : 0.002; }},
             kRolledBack, "neighbour");
}

TEST(Rollout, DoesNotBlameTheCanaryForLoadSpikes) {
  const auto spikes = [](double second, bool) { return std::fmod(second, 47) < 11 ? 0.6 : 0.002; };
  expect_end({.misses = spikes}, kPromoted);
}

TEST(Rollout, DecidesNothingWithoutTraffic) {
  Rollout rollout({}, {}, 1);
  rollout.set_fit(true);
  EXPECT_FALSE(rollout.advance(Time() + 1000h));
  EXPECT_THAT(rollout.reason(Time() + 1000h), HasSubstr("0 of 200"));
}

TEST(Rollout, DecidesNothingOnAFewFailuresOrOnOneFailedBatch) {
  Rollout rollout({.steps = {{0.5}}, .step_time = 1ms, .min_requests = 1}, {}, 1);
  Time now;
  for (int run = 0; run < 20; ++run) {
    now += 1s;
    rollout.note({.ended = now - 1ms, .latency = 1ms});
    for (int row = 0; row < 100; ++row) {
      rollout.note({.is_canary = true, .end = End::kFailed, .ended = now});
    }
    ASSERT_FALSE(rollout.advance(now));
  }
}

TEST(Rollout, DoesNotCountAStarvedCopyAsAnError) {
  const auto starve = [](RolloutSample& sample, double lot) {
    if (sample.is_copy && lot < 0.5) sample.end = End::kRefused;
  };
  expect_end({.flaw = starve}, kPromoted);
}

TEST(Rollout, GivesOnlyCopiesToAVersionNotKnownToFit) {
  Simulation simulation({.terms = {.steps = {{0.5}}}}, 1);
  simulation.rollout.set_fit(false);
  simulation.run(20min);
  EXPECT_EQ(simulation.canary_requests, 0);
  EXPECT_EQ(simulation.rollout.progress().phase, kTrying);
}

TEST(Rollout, StaysInEachStepForItsTime) {
  Simulation simulation({.terms = {.steps = {{0.25}, {0.5}}, .step_time = 20min}}, 1);
  simulation.run(19min);
  EXPECT_EQ(simulation.rollout.step().part, 0.25);
  simulation.run(2min);
  EXPECT_EQ(simulation.rollout.step().part, 0.5);
}

TEST(Rollout, GoesOnJudgingWhileItWaitsForAnOperator) {
  Simulation simulation({.terms = {.steps = {{0.5}}, .promotes_itself = false}}, 1);
  simulation.run(3h);
  ASSERT_EQ(simulation.rollout.progress().phase, kWaiting);
  // Its hours of good conduct buy it no time.
  simulation.world.flaw = [](RolloutSample& sample, double) { sample.end = End::kFailed; };
  simulation.run(15s);
  EXPECT_EQ(simulation.rollout.progress().phase, kRolledBack);
}

TEST(Rollout, ResumesUnderTermsWithFewerSteps) {
  const Rollout rollout({.steps = {{0.1}, {0.2}}}, {kWaiting, 3}, 1);
  EXPECT_EQ(rollout.progress(), (RolloutProgress{kTrying, 1}));
}

TEST(Bet, ReachesAWealthOfTwentyInAtMostOneFairGameOfTwenty) {
  int reached = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    std::mt19937_64 random(seed);
    Bet bet;
    for (int look = 0; look < 2000 && bet.wealth() < 20; ++look) bet.add(random() % 2 ? 1 : -1, 0);
    reached += bet.wealth() >= 20;
  }
  EXPECT_GT(reached, 0);
  EXPECT_LE(reached, 50);
}

TEST(Spread, GivesQuantilesWithinThreePercent) {
  Spread spread;
  EXPECT_EQ(spread.quantile(0.5), std::nullopt);
  for (int i = 1; i <= 1000; ++i) spread.add(i * 1ms);
  EXPECT_NEAR(to_seconds(*spread.quantile(0.5)), 0.5, 0.015);
  EXPECT_NEAR(to_seconds(*spread.quantile(0.95)), 0.95, 0.029);
}

}  // namespace
}  // namespace rateio::pool::rollout_test
