#include "pool/predictor.h"

#include <gtest/gtest.h>

namespace rateio::pool::predictor_test {
namespace {

using namespace std::chrono_literals;

double milliseconds(Duration duration) { return to_seconds(duration) * 1000; }

void repeat(Predictor& predictor, int times, uint32_t rows, uint64_t row_size, Duration took) {
  for (int i = 0; i < times; ++i) predictor.observe(rows, row_size, took);
}

TEST(Predictor, FollowsACurveThatIsFlatAndThenLinear) {
  Predictor predictor;
  repeat(predictor, 5, 1, 100, 5ms);
  repeat(predictor, 5, 8, 100, 5ms);
  repeat(predictor, 5, 32, 100, 13ms);
  EXPECT_NEAR(milliseconds(predictor.typical(4, 100)), 5, 0.01);
  EXPECT_NEAR(milliseconds(predictor.typical(32, 100)), 13, 0.01);
  EXPECT_NEAR(milliseconds(predictor.typical(128, 100)), 52, 0.01);
}

TEST(Predictor, KeepsShapesApartAndScalesFromTheNearest) {
  Predictor predictor;
  repeat(predictor, 5, 1, 16, 5ms);
  repeat(predictor, 5, 1, 128, 20ms);
  EXPECT_NEAR(milliseconds(predictor.typical(1, 16)), 5, 0.01);
  EXPECT_NEAR(milliseconds(predictor.typical(1, 96)), 15, 0.01);
}

TEST(Predictor, OneSlowRunChangesNothing) {
  Predictor predictor;
  repeat(predictor, 5, 1, 16, 5ms);
  predictor.observe(1, 16, 1s);
  EXPECT_NEAR(milliseconds(predictor.promise(1, 16)), 5, 0.01);
}

TEST(Predictor, ABatchSizeThatWasSlowIsTriedAgain) {
  Predictor predictor;
  repeat(predictor, 5, 1, 16, 5ms);
  predictor.observe(4, 16, 1s);
  EXPECT_NEAR(milliseconds(predictor.typical(4, 16)), 20, 0.01);
  repeat(predictor, 5, 4, 16, 1s);
  EXPECT_NEAR(milliseconds(predictor.typical(4, 16)), 1000, 0.01);
  repeat(predictor, 300, 1, 16, 5ms);
  EXPECT_NEAR(milliseconds(predictor.typical(4, 16)), 20, 0.01);
}

TEST(Predictor, PromisesCoverNoiseAndFollowAMachineThatSlowsDown) {
  Predictor predictor;
  for (int i = 0; i < 100; ++i) predictor.observe(1, 16, i % 5 == 0 ? 7ms : 5ms);
  EXPECT_NEAR(milliseconds(predictor.typical(1, 16)), 5, 0.01);
  EXPECT_NEAR(milliseconds(predictor.promise(1, 16)), 7, 0.01);
  repeat(predictor, 4, 1, 16, 10ms);
  EXPECT_NEAR(milliseconds(predictor.typical(1, 16)), 10, 0.01);
}

}  // namespace
}  // namespace rateio::pool::predictor_test
