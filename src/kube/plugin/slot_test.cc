#include "kube/plugin/slot.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "config/scratch_folder.h"
#include "kube/plugin/rival.h"
#include "kube/plugin/slot_files.h"
#include "net/listener.h"

namespace rateio::kube::slot_test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST(Slot, HasOneNameAndOneOnly) {
  EXPECT_EQ(parse_slot(slot_name(2047)), 2047);
  for (const char* name : {"", "slot-", "slot-07", "slot--1", "slot-1/..", "slot-4294967296"}) {
    EXPECT_EQ(parse_slot(name), std::nullopt) << name;
  }
  EXPECT_FALSE(parse_slots({}));
}

std::vector<Holding> holdings() {
  return {{{"a", "other", "main"}, "example.com/port", {"slot-1", "slot-9"}},
          {{"a", "two", "left"}, "rateio.dev/gpu", {"slot-2", "slot-1"}},
          {{"a", "two", "right"}, "rateio.dev/gpu", {"slot-3"}}};
}

TEST(Slot, LeadsToTheContainerThatHoldsIt) {
  EXPECT_EQ(find_holder(holdings(), {1, 2})->container, "left");
  EXPECT_EQ(find_holder(holdings(), {3})->container, "right");
  EXPECT_EQ(held_slots(holdings()), (Slots{1, 2, 3}));
}

TEST(Slot, OfAnInitContainerLeadsToTheContainerThatGetsItNext) {
  EXPECT_EQ(find_holder(holdings(), {2})->container, "left");
  EXPECT_THAT(find_holder(holdings(), {3, 4}).error().message, HasSubstr("at least as many"));
}

TEST(Slot, LeadsNowhereRatherThanToAGuess) {
  EXPECT_THAT(find_holder(holdings(), {9}).error().message, HasSubstr("no container with slot-9"));
  std::vector<Holding> twice = holdings();
  twice.push_back({{"b", "ended", "main"}, "rateio.dev/gpu", {"slot-3"}});
  EXPECT_THAT(find_holder(twice, {3}).error().message, HasSubstr("both a/two and b/ended"));
}

class Files : public config::ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    options = {.run = folder / "run", .cdi = folder / "cdi"};
    files = SlotFiles::open(options).value();
    client = {.mps_pipes = write("pipes/control").parent_path(),
              .mps_memory = write("shm/segment").parent_path()};
  }

  void TearDown() override {
    files.reset();
    ScratchFolder::TearDown();
  }

  Result<> fill(Slot slot, const Delivery& delivery) const {
    return files->fill(files->take_ticket(slot), delivery, "{}");
  }

  fs::path pipes(Slot slot) const { return folder / "run/slots" / slot_name(slot) / "mps"; }

  // A runtime would make a folder that is merely missing.
  bool is_barred(Slot slot) const {
    std::error_code error;
    std::ignore = fs::canonical(pipes(slot), error);
    return error == std::errc::not_a_directory;
  }

  PluginOptions options;
  std::unique_ptr<SlotFiles> files;
  Delivery client;
};

TEST_F(Files, GiveTheNextHolderOfASlotNothingOfTheLast) {
  ASSERT_TRUE(fill(4, client));
  EXPECT_TRUE(fs::exists(pipes(4) / "control"));
  ASSERT_TRUE(files->bar(4));
  EXPECT_TRUE(is_barred(4));
  EXPECT_TRUE(fs::is_empty(options.cdi));

  ASSERT_TRUE(fill(4, {}));
  EXPECT_TRUE(fs::is_empty(pipes(4)));
  EXPECT_TRUE(fs::is_empty(files->mounts(4).back().outside));
  std::ofstream(pipes(4) / "left-behind") << "x";
  ASSERT_TRUE(fill(4, {}));
  EXPECT_TRUE(fs::is_empty(pipes(4)));
  EXPECT_TRUE(fs::exists(client.mps_pipes / "control"));
}

TEST_F(Files, IgnoreASlowAnswerForASlotThatHasPassedOn) {
  const SlotFiles::Ticket slow = files->take_ticket(4);
  ASSERT_TRUE(files->bar(4));
  ASSERT_TRUE(fill(4, {}));
  EXPECT_THAT(files->fill(slow, client, "{}").error().message, HasSubstr("a later container"));
  EXPECT_TRUE(fs::is_empty(pipes(4)));
}

TEST_F(Files, ReplaceTheFolderThatARuntimeMadeOfAMissingLink) {
  fs::create_directories(pipes(4));
  ASSERT_TRUE(fill(4, client));
  EXPECT_TRUE(fs::exists(pipes(4) / "control"));
}

TEST_F(Files, BarASlotWhoseSpecCannotBeWritten) {
  ASSERT_TRUE(fill(4, client));
  fs::remove_all(options.cdi);
  EXPECT_THAT(fill(4, client).error().message, HasSubstr("cannot write " + options.cdi.string()));
  EXPECT_TRUE(is_barred(4));
}

TEST_F(Files, OfAFreeSlotGoInTheSecondSweep) {
  for (const Slot slot : {1, 2, 3}) ASSERT_TRUE(fill(slot, client));
  files->sweep({1});
  EXPECT_TRUE(fs::exists(pipes(2)));
  ASSERT_TRUE(fill(3, client));
  files->sweep({1});
  EXPECT_TRUE(fs::exists(pipes(1)) && fs::exists(pipes(3)));
  EXPECT_FALSE(fs::exists(pipes(2).parent_path()));
  EXPECT_EQ(std::distance(fs::directory_iterator(options.cdi), {}), 2);
  EXPECT_TRUE(fs::exists(client.mps_pipes / "control"));
}

TEST_F(Files, AreBarredWhenThePluginStopsEvenIfAnEarlierOneMadeThem) {
  ASSERT_TRUE(fill(4, client));
  SlotFiles::open(options).value().reset();
  EXPECT_TRUE(is_barred(4));
  EXPECT_TRUE(fs::is_empty(options.cdi));
}

TEST(Rival, IsAPluginThatOffersNvidiasCards) {
  for (const char* name : {"nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.5gb",
                           "volcano.sh/vgpu-number", "aliyun.com/gpu-mem"}) {
    EXPECT_TRUE(is_rival({.resource = name, .devices = {"0"}})) << name;
  }
  EXPECT_TRUE(is_rival({.resource = "example.com/a100", .devices = {"GPU-5e1f"}}));
  for (const char* name : {"rateio.dev/gpu", "nvidia.com/hostdev", "gpu.intel.com/i915"}) {
    EXPECT_FALSE(is_rival({.resource = name, .devices = {"0"}})) << name;
  }
}

using RivalSocket = config::ScratchFolder;

TEST_F(RivalSocket, CountsOnlyWhileSomeoneListens) {
  for (const char* name : {"device-plugins/nvidia-gpu.sock", "device-plugins/nvidiaGPU-17.sock",
                           "plugins_registry/gpu.nvidia.com-reg.sock"}) {
    fs::create_directories((folder / name).parent_path());
    {
      const Result<net::Listener> live = net::Listener::open_local(folder / name);
      EXPECT_THAT(find_rival(folder).value_or(""), HasSubstr(name));
    }
    EXPECT_EQ(find_rival(folder), std::nullopt);
  }
  const auto network = net::Listener::open_local(folder / "plugins_registry/nvidia.com_rdma.sock");
  EXPECT_EQ(find_rival(folder), std::nullopt);
}

}  // namespace
}  // namespace rateio::kube::slot_test
