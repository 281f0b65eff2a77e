#include "load/results.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "load/search.h"

namespace rateio::load::results_test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(Histogram, QuantilesAreWithinTheStatedErrorOfTheExactOnes) {
  Random random = make_random(1, "", "");
  std::vector<Duration> exact;
  Histogram histogram;
  for (int i = 0; i < 10'000; ++i) {
    exact.emplace_back(std::llround(std::lognormal_distribution(14.0, 4.0)(random)));
    histogram.add(exact.back());
  }
  std::ranges::sort(exact);
  for (const size_t rank : {1, 700, 5000, 9500, 9900, 9999}) {
    const double expected = to_seconds(exact[rank - 1]);
    EXPECT_NEAR(to_seconds(histogram.quantile(static_cast<double>(rank) / 10'000)), expected,
                expected * 0.002);
  }
  EXPECT_EQ(histogram.quantile(1), exact.back());
}

TEST(Outcome, RefusalsAreToldApartOverBothProtocols) {
  using enum net::ClientReply::Kind;
  const auto outcome = [](auto kind, int status, const char* text = "") {
    return outcome_of({.kind = kind, .status = status, .text = text});
  };
  EXPECT_EQ(outcome(kHttp, 200), kOnTime);
  EXPECT_EQ(outcome(kHttp, 503), kShed);
  EXPECT_EQ(outcome(kHttp, 429), kOverQuota);
  EXPECT_EQ(outcome(kHttp, 504), kTimeout);
  EXPECT_EQ(outcome(kHttp, 400), kError);
  EXPECT_EQ(outcome(kGrpc, 0), kOnTime);
  EXPECT_EQ(outcome(kGrpc, 14), kShed);
  EXPECT_EQ(outcome(kGrpc, 8, "it would be late"), kShed);
  EXPECT_EQ(outcome(kGrpc, 8, "over its Quota"), kOverQuota);
  EXPECT_EQ(outcome(kGrpc, 8, "Received message larger than max"), kError);
  EXPECT_EQ(outcome(kGrpc, 4), kTimeout);
  EXPECT_EQ(outcome(kGrpc, 200), kError);
  EXPECT_EQ(outcome(kBroken, 0), kError);
}

class Results : public testing::Test {
 protected:
  void add_stream(std::optional<Duration> slo, std::optional<Duration> lone_latency = 1ms) {
    scenario.streams.push_back({.name = "stream", .slo = slo});
    measurement.tallies.emplace_back(slo, 10s);
    lone_latencies.push_back(lone_latency);
  }

  Tally& tally() { return measurement.tallies.back(); }

  void answer(int count, Duration latency) {
    for (int i = 0; i < count; ++i) tally().add_answer(1s, 1s + latency);
  }

  RunResult run() const { return summarize(scenario, measurement, lone_latencies); }

  Scenario scenario;
  Measurement measurement{.duration = 10s};
  std::vector<std::optional<Duration>> lone_latencies;
};

TEST_F(Results, LateRefusedAndLostRequestsCountAgainstAttainment) {
  add_stream(50ms);
  answer(6, 50ms);
  answer(1, 51ms);
  tally().add_failure(2s, kShed, "first");
  tally().add_failure(3s, kShed, "second");
  tally().add_failure(3s, kTimeout, "lost");
  const StreamResult stream = run().streams[0];
  EXPECT_THAT(stream.tally.total().outcomes, ElementsAre(6, 1, 2, 0, 1, 0));
  EXPECT_EQ(stream.tally.first_errors()[kShed], "first");
  EXPECT_EQ(stream.attainment, 0.6);
  EXPECT_EQ(stream.offered, 1);
  EXPECT_EQ(stream.throughput, 0.7);
  EXPECT_EQ(stream.goodput, 0.6);
  EXPECT_THAT(stream.failure, HasSubstr("60.00% of requests were answered within 50 ms"));
}

TEST_F(Results, RequestsCountByWhenTheyWereDueAndThroughputByWhenTheyWereAnswered) {
  add_stream(std::nullopt);
  tally().add_answer(-2s, -1s);
  tally().add_failure(-1s, kError, "warm-up");
  tally().add_answer(-1s, 1s);
  tally().add_answer(9s, 12s);
  tally().add_answer(9s, 13s);
  const StreamResult stream = run().streams[0];
  EXPECT_EQ(stream.offered, 0.2);
  EXPECT_EQ(stream.throughput, 0.1);
  EXPECT_EQ(stream.tally.total().latency.mean(), 3500ms);
  EXPECT_THAT(stream.failure, IsEmpty());
}

TEST_F(Results, ExactlyTheTargetPassesAndOneMoreMissDoesNot) {
  add_stream(50ms);
  answer(9900, 1ms);
  answer(100, 1s);
  EXPECT_TRUE(run().passed());
  answer(1, 1s);
  EXPECT_THAT(run().streams[0].failure, HasSubstr("98.99%"));
}

TEST_F(Results, WithNoSloOnlyErrorsAndSilenceFail) {
  add_stream(std::nullopt);
  EXPECT_THAT(run().streams[0].failure, HasSubstr("still waiting for answers from the warm-up"));
  tally().add_failure(1s, kShed, "");
  EXPECT_EQ(run().streams[0].failure, "got no answer");
  answer(1, 1s);
  EXPECT_TRUE(run().passed());
  tally().add_failure(1s, kError, "");
  EXPECT_EQ(run().streams[0].failure, "had errors in 1 of 3 requests");
}

TEST_F(Results, ThePriceIsSplitByWorkAndPaidByTheAnswersThatWereOnTime) {
  // A cent in all, of which the first stream does a quarter of the work.
  scenario.price_per_hour = 3.6;
  add_stream(50ms, 1ms);
  answer(500, 1ms);
  answer(500, 60ms);
  add_stream(std::nullopt, 30ms);
  answer(100, 1s);
  EXPECT_NEAR(*run().streams[0].cost_per_million, 0.0025 / 500 * 1e6, 1e-9);
  EXPECT_NEAR(*run().streams[1].cost_per_million, 0.0075 / 100 * 1e6, 1e-9);
}

TEST_F(Results, LagIsABottleneckOnceItIsATenthOfTheTightestSlo) {
  add_stream(500ms);
  add_stream(50ms);
  measurement.send_lag.add(4ms);
  EXPECT_THAT(run().generator.warnings, IsEmpty());
  measurement.send_lag.add(6ms);
  measurement.cpu = 0.95;
  EXPECT_THAT(run().generator.warnings, ElementsAre(HasSubstr("6 ms"), HasSubstr("95%")));
}

std::vector<double> trials(Search& search, double highest_that_passes) {
  std::vector<double> scales;
  while (const auto scale = search.next()) {
    scales.push_back(*scale);
    search.record(*scale <= highest_that_passes);
  }
  return scales;
}

TEST(Search, FindsALimitAboveOrBelowItsStartInAFewTrials) {
  for (const double limit : {0.03, 0.9, 1.0, 1.7, 40.0}) {
    Search search(0.01, 100, 0.05);
    std::vector<double> scales = trials(search, limit);
    EXPECT_TRUE(search.converged());
    EXPECT_LE(scales.size(), 11U);
    std::erase_if(scales, [&](double scale) { return scale > limit; });
    EXPECT_GE(scales.back() * 1.05, limit);
  }
}

TEST(Search, StopsAtItsBoundsWithoutClaimingALimit) {
  Search upward(0.3, 5, 0.05);
  EXPECT_THAT(trials(upward, 1000), ElementsAre(1, 2, 4, 5));
  EXPECT_FALSE(upward.converged());
  Search downward(0.3, 5, 0.05);
  EXPECT_THAT(trials(downward, 0), ElementsAre(1, 0.5, 0.3));
  EXPECT_FALSE(downward.converged());
}

}  // namespace
}  // namespace rateio::load::results_test
