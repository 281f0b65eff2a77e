#include <gmock/gmock.h>

#include <stand_ins/machine.h>

#include <cstdlib>
#include <fstream>

#include "device/cpu/cores.h"
#include "device/cpu/memory.h"
#include "device/cuda/cards.h"
#include "device/cuda/context.h"
#include "device/cuda/driver.h"
#include "device/cuda/nvml.h"
#include "device/cuda/stream.h"

namespace rateio::device::device_test {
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

TEST_F(StandInMachine, ADriverOfAnEarlierMajorVersionIsRefusedWithBothVersions) {
  setenv("STAND_IN_CUDA_VERSION", "11040", 1);
  EXPECT_THAT(list_cards().error().message,
              HasSubstr("it supports CUDA 11.4, and this build is for CUDA 12.9"));
  for (const char* version : {"12000", "13010"}) {
    setenv("STAND_IN_CUDA_VERSION", version, 1);
    EXPECT_TRUE(list_cards()) << version;
  }
  unsetenv("STAND_IN_CUDA_VERSION");
}

class Managed : public StandInMachine {
 protected:
  // Of the last device in `before`, once the machine has become `after`.
  CardReading read(const std::vector<std::string>& before, const std::vector<std::string>& after) {
    show(before);
    const Nvml nvml = Nvml::open().value();
    const ManagedCard last = nvml.list()->back();
    show(after);
    return nvml.read(last);
  }
  CardReading read(const std::string& words) {
    return read({card(kFirst, "")}, {card(kFirst, words)});
  }
};

TEST_F(Managed, AMissingLibraryOrDriverSaysWhy) {
  EXPECT_THAT(Nvml::open("libabsent.so").error().message, HasSubstr("there is no NVML"));
  EXPECT_THAT(Nvml::open("libm.so.6").error().message, HasSubstr("cannot start"));
  EXPECT_THAT(Nvml::open().error().message, HasSubstr("Driver Not Loaded (error 9)"));
}

TEST_F(Managed, CardsInstancesAndVgpusAreListedPastThoseThatAreBarredOrLost) {
  show({"uuid=GPU-barred error=4", "uuid=GPU-lost error=15", "uuid=GPU-1 name=H100 mode=1",
        "uuid=MIG-2 slot=0 name=3g.40gb", "uuid=MIG-3 slot=6", "uuid=GPU-4 name=A100-10C mode=2"});
  const Nvml nvml = Nvml::open().value();
  std::vector<std::string> found;
  const std::vector<ManagedCard> cards = nvml.list().value();
  found.reserve(cards.size());
  for (const ManagedCard& each : cards) {
    found.push_back(std::string(to_string(each.kind)) + " " + each.uuid + " " + each.board_uuid +
                    " " + each.product);
  }
  EXPECT_THAT(found, testing::ElementsAre("card GPU-1 GPU-1 H100", "mig MIG-2 GPU-1 3g.40gb",
                                          "mig MIG-3 GPU-1 ", "vgpu GPU-4 GPU-4 A100-10C"));
  EXPECT_EQ(nvml.driver_version(), "575.57.08");
}

TEST_F(Managed, AReadingIsInOurUnitsAndLeavesOutWhatTheDriverKeeps) {
  const CardReading reading =
      read("total=1000 reserved=100 used=300 busy=25 milliwatts=433780 millijoules=5000000000500");
  EXPECT_EQ(reading.used, mebibytes(300));
  EXPECT_EQ(reading.free, mebibytes(600));
  EXPECT_EQ(reading.utilisation, 0.25);
  EXPECT_EQ(reading.watts, 433.78);
  EXPECT_EQ(reading.joules, 5'000'000'000.5);
  EXPECT_EQ(read("total=1000 used=300").free, mebibytes(700));
}

TEST_F(Managed, ACallThatIsUnsupportedOrFailsLeavesOnlyItsFigureAbsent) {
  const CardReading reading = read("total=!4 busy=0 millijoules=!999");
  EXPECT_EQ(reading.utilisation, 0);
  EXPECT_FALSE(reading.used || reading.free || reading.watts || reading.joules || reading.lost);
}

TEST_F(Managed, AnInstanceHasItsOwnMemoryAndItsBoardsPower) {
  const std::vector lines{card(kFirst, "total=!4 milliwatts=90000"),
                          instance(kSecond, "slot=2 total=9984 reserved=0 used=14")};
  const CardReading reading = read(lines, lines);
  EXPECT_EQ(reading.used, mebibytes(14));
  EXPECT_EQ(reading.watts, 90);
  EXPECT_FALSE(reading.utilisation || reading.lost);

  const auto destroyed = testing::Optional(HasSubstr("destroyed"));
  EXPECT_THAT(read(lines, {lines[0]}).lost, destroyed);
  EXPECT_THAT(read(lines, {lines[0], "uuid=MIG-next slot=2"}).lost, destroyed);
  EXPECT_TRUE(read(lines, {card(kFirst, "error=15"), lines[1]}).lost);
}

TEST_F(Managed, OnlyAFatalFaultLosesACard) {
  EXPECT_EQ(read("error=15").lost, "it has fallen off the bus");
  EXPECT_EQ(read("milliwatts=!16").lost, "it must be reset");
  EXPECT_EQ(read("recovery=1").lost, "it must be reset");
  EXPECT_EQ(read("recovery=2").lost, "its machine must be rebooted");
  EXPECT_EQ(read("recovery=1 busy=50").utilisation, std::nullopt);
  for (const char* words : {"recovery=0", "recovery=3", "recovery=4", "error=17", "error=999"}) {
    EXPECT_EQ(read(words).lost, std::nullopt) << words;
  }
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

TEST(OnCard, MakesItsCardCurrentAndNoContextOnAnother) {
  setenv("STAND_IN_CARDS", "2", 1);
  const Driver driver = Driver::open(STAND_IN_DRIVER).value();
  {
    const OnCard on_card(1);
    CUdevice current = -1;
    EXPECT_TRUE(driver.call<decltype(cuCtxGetDevice)>("cuCtxGetDevice", &current));
    EXPECT_EQ(current, 1);
    EXPECT_FALSE(OnCard::fatal_error(0));
    EXPECT_FALSE(OnCard::fatal_error(1));
    EXPECT_FALSE(is_retained(driver, 0));
  }
  EXPECT_FALSE(is_retained(driver, 1));
  EXPECT_FALSE(has_current_context(driver));
}

TEST(OnCard, CanLeaveItsContextHeldForWhatWasMadeInIt) {
  setenv("STAND_IN_CARDS", "2", 1);
  const Driver driver = Driver::open(STAND_IN_DRIVER).value();
  {
    OnCard on_card(1);
    on_card.keep_context();
  }
  EXPECT_TRUE(is_retained(driver, 1));
  EXPECT_FALSE(has_current_context(driver));
  EXPECT_TRUE(
      driver.call<decltype(cuDevicePrimaryCtxRelease_v2)>("cuDevicePrimaryCtxRelease_v2", 1));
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
}  // namespace rateio::device::device_test
