#include "timing/window.h"

#include <gtest/gtest.h>

namespace rateio::bench {
namespace {

using std::chrono::milliseconds;

Time at(int64_t ms) { return Time(milliseconds(ms)); }

TEST(Window, GivesTheTrueRateOfBurstsWhereverTheClockCutsThem) {
  // Eight answers every 100 ms, one a millisecond: 80 a second.
  for (int warm = 0; warm < 400; warm += 3) {
    Window window(at(warm), milliseconds(250), 16);
    for (int64_t i = 0; i < 200; ++i) window.record(at(0), at(i / 8 * 100 + i % 8));
    ASSERT_TRUE(window.closed());
    EXPECT_DOUBLE_EQ(window.rate(), 80) << "warm-up of " << warm << " ms";
  }
}

TEST(Window, LeavesOutAnswersBeforeItOpensAndAfterItCloses) {
  Window window(at(1000), milliseconds(20), 1);
  window.record(at(0), at(500));
  window.record(at(500), at(1000));
  window.record(at(1000), at(1010));
  EXPECT_FALSE(window.closed());
  window.record(at(1010), at(1020));
  window.record(at(1020), at(2000));
  EXPECT_EQ(window.answers(), 2);
  EXPECT_EQ(window.latency(1), milliseconds(10));
}

TEST(Window, QuantilesAreByNearestRank) {
  Window window(at(0), milliseconds(1000), 1);
  window.record(at(0), at(0));
  for (int64_t i = 1; i <= 100; ++i) window.record(at(10 * i - (101 - i)), at(10 * i));
  EXPECT_EQ(window.latency(0.5), milliseconds(50));
  EXPECT_EQ(window.latency(0.99), milliseconds(99));
}

}  // namespace
}  // namespace rateio::bench
