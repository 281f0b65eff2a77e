#include "engine/local_worker.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <condition_variable>
#include <future>
#include <latch>

#include "backend/memory.h"
#include "config/scratch_folder.h"

namespace rateio::engine::local_worker_test {
namespace {

namespace fs = std::filesystem;
using Mishap = RunReport::Mishap;

constexpr int64_t kWidth = 1024;
constexpr uint64_t kLayers = 4;
constexpr Bytes kSize{kLayers * kWidth * kWidth * sizeof(float)};

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(uint64_t number, uint64_t value) { return varint(number << 3) + varint(value); }

std::string field(uint64_t number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

// An ONNX model whose every layer doubles its rows, by multiplying them with a matrix.
std::string doubling_model() {
  std::string matrix(kWidth * kWidth * sizeof(float), '\0');
  for (size_t i = 0; i < kWidth; ++i) store_element(matrix.data(), i * (kWidth + 1), 2.0F);
  const auto name = [](uint64_t layer) { return fmt::format("v{}", layer); };
  const std::string shape = field(1, field(2, "rows")) + field(1, field(1, kWidth));
  const std::string type = field(2, field(1, field(1, 1) + field(2, shape)));
  std::string graph =
      field(11, field(1, name(0)) + type) + field(12, field(1, name(kLayers)) + type);
  for (uint64_t i = 0; i < kLayers; ++i) {
    const std::string weight = fmt::format("w{}", i);
    // The runtime would share equal matrices.
    store_element(matrix.data(), 1, static_cast<float>(i));
    graph +=
        field(1, field(1, name(i)) + field(1, weight) + field(2, name(i + 1)) + field(4, "MatMul"));
    graph += field(
        5, field(1, kWidth) + field(1, kWidth) + field(2, 1) + field(8, weight) + field(9, matrix));
  }
  return field(1, 10) + field(8, field(2, 17)) + field(7, graph + field(2, "graph"));
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * 4096;
}

class LocalWorkerTest : public config::ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    cache.folder = folder / "graphs";
    settings = {.name = "double", .source = write("model.onnx", doubling_model())};
    worker.emplace(devices, cache, [this](Report report) {
      const std::scoped_lock lock(mutex_);
      reports_.push_back(std::move(report));
      reported_.notify_all();
    });
  }

  void TearDown() override {
    worker.reset();
    ScratchFolder::TearDown();
  }

  Report next_of_any_kind() {
    std::unique_lock lock(mutex_);
    reported_.wait(lock, [&] { return !reports_.empty(); });
    Report report = std::move(reports_.front());
    reports_.pop_front();
    return report;
  }

  template <typename Kind>
  Kind next() {
    return std::get<Kind>(next_of_any_kind());
  }

  Inspection look() const { return inspect(settings, devices, {}, cache, {}).value(); }

  LoadReport load(uint32_t model = 0, Bytes allowance = mebibytes(64)) {
    worker->send(LoadOrder{ModelId{model}, {}, {}, settings, look().files, allowance});
    return next<LoadReport>();
  }

  void unload(bool park = false) {
    worker->send(UnloadOrder{.park = park});
    next<UnloadReport>();
  }

  void start_run(RunOrder order, int64_t rows) {
    const Buffer data = Buffer::allocate(rows * kWidth * sizeof(float));
    store_element(data.data(), 0, 1.0F);
    order.run = RunId{++runs_};
    order.inputs = {std::make_shared<backend::Tensors>(
        backend::Tensors{{"v0", DataType::kFp32, {rows, kWidth}, data}})};
    worker->send(std::move(order));
  }

  RunReport run(RunOrder order = {}, int64_t rows = 1) {
    start_run(std::move(order), rows);
    return next<RunReport>();
  }

  static bool is_right(const RunReport& report) {
    return report.outputs &&
           load_element<float>(report.outputs->front().front().data.view(), 0) == 1 << kLayers;
  }

  const std::vector<device::Device> devices{{.name = "cpu", .lanes = {{}, {}, {}}}};
  config::GraphCache cache;
  config::Model settings;
  std::optional<LocalWorker> worker;

 private:
  std::mutex mutex_;
  std::condition_variable reported_;
  std::deque<Report> reports_;
  uint64_t runs_ = 0;
};

TEST_F(LocalWorkerTest, ServesEveryLaneSeatAndEntryFromOneCopyOfTheWeights) {
  ASSERT_TRUE(load().served);
  unload();
  const int64_t before = resident_bytes();
  const LoadReport first = load(0);
  EXPECT_EQ(first.from, LoadedFrom::kCache);
  EXPECT_EQ(load(1).from, LoadedFrom::kSharedWeights);
  const uint32_t places = 3 * pool::kOnlineSeats;
  for (uint32_t i = 0; i < places; ++i) {
    start_run({.model = ModelId{i % 2}, .lane = LaneId{i % 3}, .seat = i / 3}, 1);
  }
  for (uint32_t i = 0; i < places; ++i) EXPECT_TRUE(is_right(next<RunReport>()));
  const auto grown = static_cast<double>(resident_bytes() - before);
  EXPECT_NEAR(static_cast<double>(first.footprint.weights.count) / kSize.count, 1, 0.05);
  EXPECT_NEAR(grown / kSize.count, 1, 0.25);
}

TEST_F(LocalWorkerTest, ReturnsTheMemoryOfWhatItUnloadsWhileOutputsLiveOn) {
  ASSERT_TRUE(load().served);
  const RunReport kept = run();
  unload();
  const int64_t before = resident_bytes();
  for (int cycle = 0; cycle < 10; ++cycle) {
    ASSERT_TRUE(load().served);
    ASSERT_TRUE(is_right(run()));
    unload();
  }
  EXPECT_LT(resident_bytes() - before, static_cast<int64_t>(kSize.count / 4));
  EXPECT_TRUE(is_right(kept));
  EXPECT_EQ(run().mishap, Mishap::kNotLoaded);
}

TEST_F(LocalWorkerTest, LetsARunEndBeforeItsModelIsUnloaded) {
  ASSERT_TRUE(load().served);
  start_run({}, 256);
  worker->send(UnloadOrder{});
  for (int i = 0; i < 2; ++i) {
    const Report report = next_of_any_kind();
    if (const auto* ran = std::get_if<RunReport>(&report)) {
      EXPECT_TRUE(is_right(*ran));
    }
  }
}

TEST_F(LocalWorkerTest, HoldsARunToItsAllowanceAndRemembersWhatItTook) {
  ASSERT_TRUE(load().served);
  const RunReport free = run({}, 128);
  // Two layers' rows at the least, at 512 KiB each.
  ASSERT_GE(free.working_memory, mebibytes(1));
  const RunReport refused = run({.allowance = free.working_memory - Bytes{1}}, 128);
  EXPECT_EQ(refused.mishap, Mishap::kOutOfMemory);
  EXPECT_EQ(refused.working_memory, free.working_memory);
  EXPECT_TRUE(is_right(run({.allowance = free.working_memory}, 128)));
  unload();
  EXPECT_THAT(look().footprints.front().working,
              testing::Contains(testing::FieldsAre(128, kWidth, free.working_memory)));
}

TEST_F(LocalWorkerTest, ProbesAModelUntilTheProbesHaveFittedAndThenNeverAgain) {
  EXPECT_THAT(load(0, {1}).served.value().unbatched_because,
              testing::Optional(testing::HasSubstr("did not fit")));
  unload();
  EXPECT_EQ(load().served.value().max_batch, kDefaultMaxBatch);
  // Another loader has only the cache to go by.
  const auto again =
      ModelLoader(devices, cache).load({{}, {}, {}, settings, look().files, {1}}, {}, {});
  EXPECT_EQ(again.value().served.max_batch, kDefaultMaxBatch);
}

TEST_F(LocalWorkerTest, ReloadsParkedWeightsWithoutTheCacheUntilTheyAreDropped) {
  ASSERT_TRUE(load().served);
  unload(true);
  fs::remove_all(cache.folder);
  EXPECT_EQ(load().from, LoadedFrom::kHost);
  EXPECT_TRUE(is_right(run()));
  // With no cached graph, it is the model's own file that is parked.
  unload(true);
  EXPECT_EQ(load().from, LoadedFrom::kHost);
  EXPECT_TRUE(is_right(run()));
  unload(true);
  unload();
  EXPECT_EQ(load().from, LoadedFrom::kFile);
}

TEST_F(LocalWorkerTest, ReportsACancelledLoadAndLeavesNoGraph) {
  std::stop_source stop;
  stop.request_stop();
  const LoadOrder order{{}, {}, {}, settings, look().files, mebibytes(64)};
  for (const config::GraphCache& used : {cache, config::GraphCache{}}) {
    EXPECT_EQ(ModelLoader(devices, used).load(order, {}, stop.get_token()).error().code,
              Code::kCancelled);
  }
  EXPECT_FALSE(look().footprints.front().is_measured);
}

TEST_F(LocalWorkerTest, ExpectsLessOfALoadOnceItsGraphIsCached) {
  const pool::Footprint estimate = look().footprints.front();
  const pool::Footprint measured = load().footprint;
  EXPECT_FALSE(estimate.is_measured);
  EXPECT_NEAR(static_cast<double>(estimate.weights.count) / measured.weights.count, 1, 0.05);
  EXPECT_EQ(look().footprints.front().load_peak, measured.load_peak);
  cache.size = {};
  EXPECT_GT(look().footprints.front().load_peak, kSize + kSize);
}

TEST_F(LocalWorkerTest, DistrustsARecordWithNumbersOutOfReason) {
  ASSERT_TRUE(load().served);
  const GraphCache graphs(cache);
  const std::string key =
      graph_key(known_digest(graphs, identify(look().files).value()).value(), devices.front());
  const auto is_believed = [&](std::string_view text) {
    graphs.write(GraphCache::Note::kRecord, key, text);
    return look().footprints.front().is_measured;
  };
  EXPECT_TRUE(is_believed("5 6 7 0 0\n1 2 3\n"));
  for (const char* text : {"", "0 6 7 0 0", "5 4 7 0 0", "5 -6 7 0 0", "5 6 7 0 0 0 2 3",
                           "5 6 7 0 0 1 2", "5 6 7 0 0 x", "5 99999999999999999999 7 0 0"}) {
    EXPECT_FALSE(is_believed(text)) << text;
  }
}

TEST(Errands, OneThatHangsHoldsUpNeitherAnotherNorClosing) {
  const auto hang = std::make_shared<std::latch>(1);
  std::promise<void> ended;
  Errands errands([] {}, [](bool) {});
  errands.start([hang]() -> Errands::Ending {
    hang->wait();
    return [] { ADD_FAILURE() << "an abandoned errand was ended"; };
  });
  errands.start([&]() -> Errands::Ending { return [&] { ended.set_value(); }; });
  ended.get_future().wait();
  errands.close();
  hang->count_down();
}

}  // namespace
}  // namespace rateio::engine::local_worker_test
