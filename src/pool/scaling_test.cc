#include "pool/scaling.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace rateio::pool::scaling_test {
namespace {

using namespace std::chrono_literals;

double load_of(Strain strain) {
  strain.span = kScalingWindow;
  return scaling_load({&strain, 1});
}

TEST(ScalingLoad, FollowsTheDeviceTimeOfTheBusiestDevice) {
  EXPECT_EQ(scaling_load({}), 0);
  EXPECT_DOUBLE_EQ(load_of({.devices = {{.busy_seconds = 6}}}), 0.2);
  EXPECT_DOUBLE_EQ(load_of({.devices = {{.busy_seconds = 6}, {.busy_seconds = 12}}}), 0.4);
}

TEST(ScalingLoad, OfANewReplicaIsNotItsFirstBusySecond) {
  const std::vector<Strain> recent(3, {.span = 1s, .devices = {{.busy_seconds = 1}}});
  EXPECT_DOUBLE_EQ(scaling_load(recent), 0.1);
}

TEST(ScalingLoad, RisesWithQueueDelayAndWithWhatWasTurnedAway) {
  const std::vector<Strain::Device> half{{.busy_seconds = 15}};
  EXPECT_DOUBLE_EQ(load_of({.devices = half, .answered = 8, .with_slo = 8, .slos_spent = 2}), 0.75);
  EXPECT_DOUBLE_EQ(load_of({.devices = half, .answered = 8, .turned_away = 8}), 1);
  EXPECT_EQ(load_of({.devices = {{.busy_seconds = 40}}, .turned_away = 1000}), kHighestScalingLoad);
  EXPECT_EQ(slo_spent(1h, 50ms), 1);
}

TEST(ScalingLoad, StaysLowWhereRequestsAreLateOnAnIdleReplica) {
  EXPECT_LT(load_of({.devices = {{.busy_seconds = 1}},
                     .answered = 1,
                     .turned_away = 999,
                     .with_slo = 1000,
                     .slos_spent = 1000}),
            0.15);
}

TEST(ScalingLoad, FollowsMemoryWhereThatRunsOutFirst) {
  EXPECT_DOUBLE_EQ(load_of({.devices = {{.busy_seconds = 3, .cache_seconds = 27}}}), 0.9);
  EXPECT_DOUBLE_EQ(load_of({.devices = {{.busy_seconds = 3}}, .reloading = 24s}), 0.8);
}

TEST(ScalingLoad, CountsOneChatAsOneSeatOfTheBatch) {
  EXPECT_DOUBLE_EQ(fill_of_feeds(1, 32), 1.0 / 32);
  EXPECT_EQ(fill_of_feeds(512, 32), 1);
}

// One server with random arrivals, whose runs take a tenth of the SLO. `work` is in replicas.
double load_under(double work) {
  const double busy = std::min(work, 1.0);
  const double spent = work < 1 ? std::min(1.0, 0.05 * work / (1 - work)) : 1;
  const auto asked = static_cast<uint64_t>(work * 1000);
  const auto answered = static_cast<uint64_t>(busy * 1000);
  return load_of({.devices = {{.busy_seconds = busy * 30}},
                  .answered = answered,
                  .turned_away = asked - answered,
                  .with_slo = asked,
                  .slos_spent = spent * static_cast<double>(asked)});
}

TEST(ScalingLoad, BringsAnHpaToRestWithRoomToSpareFromAnyStart) {
  for (const double work : {3.0, 10.0, 47.0}) {
    for (double replicas : {1.0, 200.0}) {
      double before = 0;
      for (int round = 0; round < 12; ++round) {
        before = replicas;
        const double ratio = load_under(work / replicas) / 0.7;
        if (std::abs(ratio - 1) > 0.1) replicas = std::ceil(replicas * ratio);
      }
      EXPECT_EQ(replicas, before) << work;
      EXPECT_NEAR(work / replicas, 0.6, 0.11) << work;
    }
  }
}

}  // namespace
}  // namespace rateio::pool::scaling_test
