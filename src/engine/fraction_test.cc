#include "engine/fraction.h"

#include <gmock/gmock.h>

#include "config/load.h"

namespace rateio::engine::fraction_test {
namespace {

using testing::HasSubstr;

Result<Bytes> memory_under(const FractionLimits& limits) {
  return memory_within(limits, {1, "A card", "a0a1a2a3-a4a5", mebibytes(24'000)});
}

TEST(Fraction, IsTheLeastOfTheCardTheGrantAndTheLimitOfMps) {
  EXPECT_EQ(memory_under({}), mebibytes(24'000));
  EXPECT_EQ(memory_under({.mib = "6000"}), mebibytes(6000));
  EXPECT_EQ(memory_under({.mib = "99999"}), mebibytes(24'000));
  EXPECT_EQ(memory_under({.mib = "6000", .mps = "0=1G,1=4G"}), mebibytes(4096));
  EXPECT_EQ(memory_under({.mps = "0=1G"}), mebibytes(24'000));
  EXPECT_EQ(memory_under({.mps = "GPU-b0b1=1G, GPU-A0A1=512MB"}), mebibytes(512));
}

TEST(Fraction, WithAMalformedLimitIsRefusedRatherThanTakenForTheWholeCard) {
  for (const char* mib : {"0", "4Gi", "-1", "99999999999999999"}) {
    EXPECT_THAT(memory_under({.mib = mib}).error().message, HasSubstr("RATEIO_GPU_MEMORY_MIB"));
  }
  for (const char* mps : {"4G", "1=", "1=4", "1=G"}) {
    EXPECT_THAT(memory_under({.mps = mps}).error().message, HasSubstr("such as 0=4G"));
  }
}

TEST(Fraction, UnderMpsKeepsWorkersOnTheDaemonThatHoldsItsLimits) {
  const auto workers_use_mps = [](const char* isolation) {
    setenv("RATEIO_GPU_ISOLATION", isolation, 1);
    const Result<config::Config> config = config::load({.models = {"absent.onnx"}});
    unsetenv("RATEIO_GPU_ISOLATION");
    return config.value().sandboxes.mps;
  };
  EXPECT_TRUE(workers_use_mps("mps"));
  EXPECT_FALSE(workers_use_mps("time-slice"));
}

TEST(Fraction, LosesMemoryToNeighboursOnlyOnceTheyHaveFilledTheRest) {
  const auto used = [](uint64_t own, uint64_t all) {
    return used_within(mebibytes(own), {.used = mebibytes(all), .free = mebibytes(24'000 - all)});
  };
  EXPECT_EQ(used(6000, 18'000), Bytes{});
  EXPECT_EQ(used(6000, 20'000), mebibytes(2000));
  EXPECT_EQ(used(23'900, 5000), mebibytes(5000));
  EXPECT_EQ(used_within(mebibytes(1), {}), std::nullopt);
}

}  // namespace
}  // namespace rateio::engine::fraction_test
