#include <gtest/gtest.h>

#include "replay/fixed_delay.h"
#include "replay/loading.h"
#include "replay/through_pool.h"

namespace rateio::bench {
namespace {

using namespace std::chrono_literals;

// Flat up to four rows, as on a card.
Curve card() { return Curve({{1, 10ms}, {4, 10ms}, {8, 18ms}}); }

Workload arriving(Duration slo, const std::vector<Duration>& times) {
  Workload workload{.curve = card(), .slo = slo};
  for (const Duration time : times) workload.arrivals.emplace_back(time);
  return workload;
}

Workload steady(double rate) {
  std::vector<Duration> trace(4000);
  for (size_t i = 0; i < trace.size(); ++i) trace[i] = 1s * i;
  return sped_up(card(), 100ms, trace, rate);
}

TEST(Workload, HasTheRateAskedFor) {
  const Workload workload = steady(500);
  const Duration length = workload.arrivals.back() - workload.arrivals[workload.warm_up];
  EXPECT_NEAR(to_seconds(length), 3999.0 / 500, 1e-6);
}

TEST(FixedDelay, ADelayGathersABatch) {
  const Workload workload = arriving(15ms, {0ms, 1ms, 2ms, 3ms});
  EXPECT_EQ(on_time_with({.max_batch = 8}, workload), 0.25);
  EXPECT_EQ(on_time_with({.max_batch = 8, .delay = 3ms}, workload), 1);
  EXPECT_EQ(on_time_with({.max_batch = 8, .delay = 7ms}, workload), 0.5);
  EXPECT_EQ(tune(workload, false).on_time, 1);
}

TEST(FixedDelay, AFullBatchDoesNotWait) {
  EXPECT_EQ(on_time_with({.max_batch = 2, .delay = 1s}, arriving(11ms, {0ms, 1ms})), 1);
}

TEST(FixedDelay, OnlyATimeoutKeepsItUsefulUnderOverload) {
  const Workload workload = steady(2 * card().capacity(100ms));
  EXPECT_LT(tune(workload, false).on_time, 0.05);
  EXPECT_NEAR(tune(workload, true).on_time, 0.5, 0.02);
}

TEST(ThroughPool, AnswersALightLoadAndNoMoreThanCapacity) {
  const double capacity = card().capacity(100ms);
  EXPECT_EQ(on_time_through_pool(steady(capacity / 2), 32), 1);
  EXPECT_NEAR(on_time_through_pool(steady(2 * capacity), 32), 0.47, 0.05);
}

// Models 0 and 1 have one MiB and model 2 has two. Each takes a second more than the last to load.
ModelTrace asking(uint64_t budget, const std::vector<uint32_t>& models) {
  ModelTrace trace{mebibytes(budget), {{mebibytes(1), 1s}, {mebibytes(1), 2s}, {mebibytes(2), 3s}}};
  for (const uint32_t model : models) {
    trace.requests.push_back({Time(1min * trace.requests.size()), model});
  }
  return trace;
}

TEST(Loading, LruEvictsTheLeastRecentUntilTheBytesFit) {
  EXPECT_EQ(loading_with_lru(asking(3, {0, 1, 0, 2, 0})), 6s);
  EXPECT_EQ(loading_with_lru(asking(3, {0, 1, 0, 2, 1})), 8s);
  EXPECT_EQ(loading_with_lru(asking(2, {0, 1, 2, 0, 1})), 9s);
}

TEST(Loading, ThePoolLoadsWhatLruDoesWhereThereIsNoChoice) {
  EXPECT_EQ(loading_through_pool(asking(5, {0, 1, 2, 0, 1, 2})), 6s);
  EXPECT_EQ(loading_through_pool(asking(2, {0, 2, 2, 1, 2})), 9s);
}

}  // namespace
}  // namespace rateio::bench
