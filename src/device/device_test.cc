#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "device/cpu/cores.h"
#include "device/cuda/cards.h"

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
  EXPECT_EQ(cgroup_cores(root, "/pod/container"), 3);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace rateio::device
