#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "device/cpu/cores.h"
#include "device/cpu/memory.h"
#include "device/cuda/cards.h"
#include "device/cuda/driver.h"
#include "device/cuda/stream.h"

namespace rateio::device {
namespace {

using testing::HasSubstr;

TEST(Cards, AreFoundByIndexOrByUuid) {
  setenv("STAND_IN_CARDS", "2", 1);
  const auto cards = list_cards(STAND_IN_DRIVER).value();
  EXPECT_EQ(open_card("a", "0", cards)->description, "Stand-in card 0");
  EXPECT_EQ(open_card("a", "MIG-B0B1B2B3-b4b5-b6b7-b8b9-babbbcbdbebf", cards)->cuda_index, 1);
  EXPECT_THAT(open_card("a", "2", cards).error().message, HasSubstr("1 (Stand-in card 1, b0b1"));
}

TEST(Cards, AMissingOldOrFailingDriverSaysWhy) {
  unsetenv("STAND_IN_CARDS");
  EXPECT_THAT(list_cards(STAND_IN_DRIVER).error().message, HasSubstr("no CUDA-capable device"));
  EXPECT_THAT(list_cards("libabsent.so").error().message, HasSubstr("no NVIDIA driver"));
  EXPECT_THAT(list_cards("libm.so.6").error().message, HasSubstr("too old"));
}

// What the stand-in says of the card's primary context, and of this thread's.
bool is_retained(const Driver& driver, CUdevice card) {
  unsigned flags = 0;
  int active = 0;
  driver
      .call<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState", card, &flags,
                                                  &active)
      .value();
  return active != 0;
}

bool has_current_context(const Driver& driver) {
  CUcontext context{};
  driver.call<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent", &context).value();
  return context != nullptr;
}

TEST(Stream, HasTheHighestPriorityAndHoldsItsContextUntilItIsDropped) {
  setenv("STAND_IN_CARDS", "2", 1);
  const Driver driver = Driver::open(STAND_IN_DRIVER).value();
  std::shared_ptr<void> stream = open_priority_stream(1, STAND_IN_DRIVER).value();
  auto* const handle = static_cast<CUstream>(stream.get());
  int priority = 0;
  unsigned flags = 0;
  const auto read_priority = [&] {
    return driver.call<decltype(cuStreamGetPriority)>("cuStreamGetPriority", handle, &priority);
  };
  ASSERT_TRUE(read_priority());
  ASSERT_TRUE(driver.call<decltype(cuStreamGetFlags)>("cuStreamGetFlags", handle, &flags));
  EXPECT_EQ(priority, -5);
  EXPECT_EQ(flags, CU_STREAM_NON_BLOCKING);
  EXPECT_TRUE(is_retained(driver, 1));
  EXPECT_FALSE(is_retained(driver, 0));
  EXPECT_FALSE(has_current_context(driver));

  stream.reset();
  EXPECT_FALSE(read_priority());
  EXPECT_FALSE(is_retained(driver, 1));
  EXPECT_FALSE(has_current_context(driver));
}

TEST(Stream, ThatCannotBeMadeSaysWhyAndLeavesNothingHeld) {
  setenv("STAND_IN_CARDS", "1", 1);
  const Driver driver = Driver::open(STAND_IN_DRIVER).value();
  std::vector<std::shared_ptr<void>> streams;
  auto next = open_priority_stream(0, STAND_IN_DRIVER);
  for (; next; next = open_priority_stream(0, STAND_IN_DRIVER)) streams.push_back(*std::move(next));
  EXPECT_THAT(next.error().message, HasSubstr("cuStreamCreateWithPriority failed: out of memory"));
  streams.clear();
  EXPECT_FALSE(is_retained(driver, 0));
  EXPECT_FALSE(has_current_context(driver));
}

TEST(Cores, OneThatTheProcessMayNotUseIsRefused) {
  EXPECT_THAT(open_cpu("cpu0", {100'000}).error().message, HasSubstr("core 100000"));
}

TEST(Cores, TheTightestQuotaOnTheWayUpCounts) {
  const auto root = std::filesystem::path(testing::TempDir()) / std::to_string(getpid());
  std::filesystem::create_directories(root / "pod/container");
  std::ofstream(root / "pod/container/cpu.max") << "max 100000\n";
  EXPECT_EQ(cgroup_cores(root, "/pod/container"), std::nullopt);
  std::ofstream(root / "pod/cpu.max") << "250000 100000\n";
  std::ofstream(root / "cpu.max") << "800000 100000\n";
  EXPECT_EQ(cgroup_cores(root, "/pod/container"), 2.5);
  std::filesystem::remove_all(root);
}

TEST(Memory, TheTightestLimitOnTheWayUpCountsInBothVersionsOfCgroups) {
  const auto root = std::filesystem::path(testing::TempDir()) / std::to_string(getpid());
  std::filesystem::create_directories(root / "pod/container");
  std::ofstream(root / "pod/container/memory.max") << "max\n";
  EXPECT_EQ(cgroup_memory(root, "0::/pod/container\n"), std::nullopt);
  std::ofstream(root / "pod/memory.max") << "2000\n";
  std::ofstream(root / "memory.max") << "3000\n";
  EXPECT_EQ(cgroup_memory(root, "0::/pod/container\n"), Bytes{2000});

  std::filesystem::create_directories(root / "memory");
  std::ofstream(root / "memory/memory.limit_in_bytes") << "1000\n";
  EXPECT_EQ(cgroup_memory(root, "5:cpu:/pod\n4:memory:/docker/unmounted\n"), Bytes{1000});
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace rateio::device
