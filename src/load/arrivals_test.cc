#include "load/arrivals.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

namespace rateio::load::arrivals_test {
namespace {

using namespace std::chrono_literals;
using Pattern = Arrivals::Pattern;
using testing::ElementsAre;

std::vector<Duration> times_of(const Arrivals& arrivals, Duration warmup, Duration duration,
                               const Random& random = make_random(1, "stream", "arrivals")) {
  Schedule schedule(arrivals, warmup, duration, random);
  std::vector<Duration> times;
  while (const auto time = schedule.next()) times.push_back(*time);
  EXPECT_TRUE(std::ranges::is_sorted(times));
  EXPECT_GE(times.front(), -warmup);
  EXPECT_LT(times.back(), duration);
  return times;
}

double count_between(const std::vector<Duration>& times, Duration from, Duration to) {
  return static_cast<double>(std::ranges::lower_bound(times, to) -
                             std::ranges::lower_bound(times, from));
}

// The gaps' standard deviation over their mean.
double variation(const std::vector<Duration>& times) {
  const auto gaps = static_cast<double>(times.size() - 1);
  const double mean = to_seconds(times.back() - times.front()) / gaps;
  double squares = 0;
  for (size_t i = 1; i < times.size(); ++i) {
    squares += std::pow(to_seconds(times[i] - times[i - 1]) - mean, 2);
  }
  return std::sqrt(squares / gaps) / mean;
}

// Four requests, which come round again after 4 s.
Arrivals replay(double rate) {
  return {Pattern::kTrace, rate, rate, 0, std::make_shared<Trace>(Trace{0s, 100ms, 100ms, 3s})};
}

TEST(Arrivals, ConstantOnesAreEvenAndExactlyAsManyAsTheRateSays) {
  const auto times = times_of({Pattern::kConstant, 250, 250}, 1s, 4s);
  EXPECT_EQ(count_between(times, -1s, 0s), 250);
  EXPECT_EQ(count_between(times, 0s, 4s), 1000);
  EXPECT_LT(variation(times), 1e-6);
}

TEST(Arrivals, PoissonGapsVaryAsMuchAsTheirMean) {
  const auto times = times_of({Pattern::kPoisson, 1000, 1000}, 0s, 100s);
  EXPECT_NEAR(count_between(times, 0s, 100s), 100'000, 1500);
  EXPECT_NEAR(variation(times), 1, 0.02);
}

TEST(Arrivals, BurstyGapsVaryByTheBurstinessAndKeepTheRate) {
  const auto times = times_of({Pattern::kBursty, 1000, 1000, 3}, 0s, 200s);
  EXPECT_NEAR(count_between(times, 0s, 200s), 200'000, 6000);
  EXPECT_NEAR(variation(times), 3, 0.15);
}

TEST(Arrivals, ARampWarmsUpAtItsFirstRateAndThenChangesSteadily) {
  const auto up = times_of({Pattern::kConstant, 100, 1100}, 1s, 10s);
  EXPECT_NEAR(count_between(up, -1s, 0s), 100, 1);
  EXPECT_NEAR(count_between(up, 0s, 1s), 150, 1);
  EXPECT_NEAR(count_between(up, 9s, 10s), 1050, 1);
  EXPECT_NEAR(count_between(times_of({Pattern::kConstant, 0, 1000}, 1s, 10s), -1s, 1s), 50, 1);
  EXPECT_NEAR(count_between(times_of({Pattern::kConstant, 1000, 0}, 0s, 10s), 9s, 10s), 50, 1);
}

TEST(Arrivals, ATraceStartsAfterTheWarmUpAndRepeats) {
  EXPECT_THAT(times_of(replay(1), 2s, 4500ms),
              ElementsAre(-1s, 0s, 100ms, 100ms, 3s, 4s, 4100ms, 4100ms));
}

TEST(Arrivals, ATraceAtAnotherRateKeepsItsShapeAndPlaysOnceInItsPeriod) {
  EXPECT_THAT(times_of(replay(10), 0s, 400ms), ElementsAre(0s, 10ms, 10ms, 300ms));
}

TEST(Arrivals, TheSeedAndTheStreamsNameDecideThem) {
  const auto drawn = [](uint64_t seed, std::string_view name) {
    return times_of({Pattern::kPoisson, 100, 100}, 0s, 1s, make_random(seed, name, "arrivals"));
  };
  EXPECT_EQ(drawn(7, "a"), drawn(7, "a"));
  EXPECT_NE(drawn(7, "a"), drawn(8, "a"));
  EXPECT_NE(drawn(7, "a"), drawn(7, "b"));
}

}  // namespace
}  // namespace rateio::load::arrivals_test
