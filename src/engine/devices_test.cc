#include "engine/devices.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "engine/model_loader.h"

namespace rateio::engine::devices_test {
namespace {

using device::Device;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

Device cores() { return {.name = "cpu", .total_memory = mebibytes(10'000)}; }
Device gpu() { return {.name = "gpu", .cuda_index = 0, .total_memory = mebibytes(20'000)}; }

// In MiB.
Result<std::vector<uint64_t>> budgets(std::vector<Device> devices,
                                      const std::vector<config::Device>& configured) {
  RATEIO_TRY(set_budgets(devices, configured));
  std::vector<uint64_t> sizes;
  sizes.reserve(devices.size());
  for (const Device& device : devices) sizes.push_back(device.budget.count >> 20);
  return sizes;
}

TEST(Budget, IsTheMemoryLessTheReserve) {
  EXPECT_THAT(*budgets({cores(), gpu()}, {{}, {}}), ElementsAre(9000, 19'000));
  const config::Device stated{.memory = mebibytes(2000)};
  EXPECT_THAT(*budgets({cores(), gpu()}, {stated, stated}), ElementsAre(2000, 2000 - 512));
  EXPECT_THAT(*budgets({cores(), gpu()}, {{.reserve = mebibytes(1)}, {.reserve = Bytes{}}}),
              ElementsAre(9999, 20'000));
  EXPECT_THAT(*budgets({{.total_memory = mebibytes(200)}}, {{}}), ElementsAre(100));
}

TEST(Budget, OfCoresWithNoMemoryIsAnEqualPartOfWhatOthersLeave) {
  EXPECT_THAT(*budgets({cores(), cores(), cores()}, {{}, {.memory = mebibytes(2000)}, {}}),
              ElementsAre(3600, 2000, 3600));
  EXPECT_THAT(budgets({cores(), cores()}, {{}, {.memory = mebibytes(10'000)}}).error().message,
              HasSubstr("take 9.77 GiB of the 9.77 GiB"));
}

TEST(Budget, IsCappedAtWhatThereIs) {
  const config::Device large{.memory = mebibytes(30'000)};
  EXPECT_THAT(*budgets({cores(), cores(), gpu()}, {large, {.memory = mebibytes(10'000)}, large}),
              ElementsAre(7500, 2500, 19'000));
}

TEST(Budget, ThatTheReserveUsesUpIsRefusedWithTheNumbers) {
  const Error error = budgets({gpu()}, {{.reserve = mebibytes(20'480)}}).error();
  EXPECT_EQ(error.code, Code::kInvalid);
  EXPECT_THAT(error.message, HasSubstr("has 19.5 GiB of memory, and its reserve of 20 GiB"));
}

TEST(CpuQuota, IsWarnedOfOnlyWhereALowerClassCouldUseItUp) {
  const config::Config lower{.models = {{.highest_class = Class::kBatch}}};
  const Device roaming{.lanes = {{}, {}}};
  const Device pinned{.lanes = {{.core = 0}, {.core = 1}}};
  const Device card{.cuda_index = 0, .lanes = {{}}};
  EXPECT_THAT(why_quota_hurts_online_work(lower, {roaming}, 2, 8),
              Optional(HasSubstr(R"(list at most 2 under a cpu device's "cores")")));
  EXPECT_THAT(why_quota_hurts_online_work(lower, {pinned}, 1.5, 8),
              Optional(HasSubstr("at most 1 ")));
  EXPECT_EQ(why_quota_hurts_online_work(lower, {pinned, card}, 2, 8), std::nullopt);
  EXPECT_EQ(why_quota_hurts_online_work(lower, {roaming}, 8, 8), std::nullopt);
  EXPECT_EQ(why_quota_hurts_online_work(lower, {roaming}, std::nullopt, 8), std::nullopt);
  EXPECT_EQ(why_quota_hurts_online_work({}, {roaming}, 2, 8), std::nullopt);
}

TEST(PriorityStream, IsMadeOnlyForAnOnlineModelOnACard) {
  setenv("STAND_IN_CARDS", "1", 1);
  void* driver = dlopen(STAND_IN_DRIVER, RTLD_NOW);
  ASSERT_NE(driver, nullptr);
  const auto streams_made = reinterpret_cast<int (*)()>(dlsym(driver, "stand_in_streams_made"));
  // Enough of a model to reach the runtime, which refuses it.
  const auto file =
      std::filesystem::path(testing::TempDir()) / (std::to_string(getpid()) + ".onnx");
  std::ofstream(file) << "\x08\x07";
  const auto streams_for = [&](Class rank, const Device& device) {
    const int before = streams_made();
    ModelLoader loader({device}, {});
    EXPECT_FALSE(loader.load({.settings = {.highest_class = rank}, .files = {file}}, {}, {}));
    return streams_made() - before;
  };
  EXPECT_EQ(streams_for(Class::kOnline, {.cuda_index = 0}), 1);
  EXPECT_EQ(streams_for(Class::kBatch, {.cuda_index = 0}), 0);
  EXPECT_EQ(streams_for(Class::kOnline, {}), 0);
  std::filesystem::remove(file);
}

}  // namespace
}  // namespace rateio::engine::devices_test
