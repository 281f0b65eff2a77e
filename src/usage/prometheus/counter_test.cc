#include "usage/prometheus/counter.h"

#include <gmock/gmock.h>

#include "usage/prometheus/series.h"

namespace rateio::usage::promql::counter_test {
namespace {

using testing::ElementsAre;
using Views = std::vector<Counter::View>;

std::vector<double> gains(const std::vector<Views>& spans) {
  Counter counter;
  std::vector<double> all;
  all.reserve(spans.size());
  for (const Views& views : spans) all.push_back(counter.advance(views));
  return all;
}

TEST(ScrapedCounter, KeepsItsFirstSampleAndWhatCameBeforeEachRestart) {
  EXPECT_THAT(gains({{{0, {15, 900}}}, {{0, {915, 1000, 10, 500}}}, {{0, {5, 800}}}}),
              ElementsAre(900, 600, 800));
}

TEST(ScrapedCounter, CountsOnceWhatTwoScrapersSawThoughTheirClocksDiffer) {
  EXPECT_THAT(gains({{{0, {10, 880}}, {1, {20, 900}}}, {{0, {890, 1780}}, {1, {910, 1800}}}}),
              ElementsAre(900, 900));
}

TEST(ScrapedCounter, DoesNotBeginAgainWhenAScraperJoinsOrTakesOver) {
  EXPECT_THAT(gains({{{0, {10, 900}}},
                     {{0, {910, 1800}}, {1, {890, 1790}}},
                     {{1, {1795, 2700}}},
                     {{2, {2800, 3600}}}}),
              ElementsAre(900, 900, 900, 900));
}

TEST(ScrapedCounter, LosesNothingWhenItsScraperIsReplacedEarlyInASpan) {
  EXPECT_THAT(gains({{{0, {10, 900}}}, {{0, {910, 950}}, {1, {1000, 1800}}}, {{1, {1810, 2700}}}}),
              ElementsAre(900, 900, 900));
  EXPECT_THAT(gains({{{0, {10, 900}}}, {{0, {910, 950}}, {1, {890, 1800}}}, {{1, {1810, 2700}}}}),
              ElementsAre(900, 50, 1750));
}

TEST(ScrapedCounter, DoesNotBillATermAgainWhenOneScraperSeesItsEndLate) {
  const std::vector<double> all = gains({{{0, {9000}}, {1, {8990}}},
                                         {{0, {9010, 9900, 5}}, {1, {9000, 9890}}},
                                         {{0, {20, 905}}, {1, {9900, 10, 895}}}});
  EXPECT_NEAR(all[1] + all[2], 900 + 905, 10);
}

TEST(PrometheusAnswer, HasTheProgramsOwnLabelsAndOnlyFiniteSamples) {
  const Result<Answer> answer = read_answer(200, R"({"status": "success", "warnings": ["partial"],
    "data": {"resultType": "matrix", "result": [{"values": [[1, "2.5"], [1.5, "NaN"], [2.5, "3"]],
    "metric": {"namespace": "rateio-system", "exported_namespace": "ads"}}]}})");
  ASSERT_TRUE(answer);
  EXPECT_EQ(own_label(answer->series[0].labels, "namespace"), "ads");
  ASSERT_EQ(answer->series[0].samples.size(), 2);
  EXPECT_EQ(answer->series[0].samples[1].time.time_since_epoch().count(), 3);
  EXPECT_THAT(answer->warnings, ElementsAre("partial"));
}

TEST(PrometheusAnswer, SaysWhetherToAskAgainOrToAskForLess) {
  EXPECT_EQ(read_answer(503, R"({"errorType": "timeout"})").error().code, Code::kTooLarge);
  EXPECT_EQ(read_answer(503, "Service Unavailable").error().code, Code::kOverloaded);
  EXPECT_EQ(read_answer(200, "<html>").error().code, Code::kNotFound);
}

}  // namespace
}  // namespace rateio::usage::promql::counter_test
