#include "backend/memory.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "backend/batch.h"

namespace rateio::backend::memory_test {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;
constexpr Meter::Of kRun = Meter::Of::kRun;

bool is_blank(const void* data, size_t size) {
  return std::ranges::all_of(std::string_view(static_cast<const char*>(data), size),
                             [](char byte) { return byte == 0; });
}

// The stand-in's memory is the host's, so tests can read it.
void* stand_in() {
  setenv("STAND_IN_CARDS", "1", 1);
  static void* const driver = dlopen(STAND_IN_DRIVER, RTLD_NOW);
  return driver;
}

int ask_stand_in(const char* counter) {
  return reinterpret_cast<int (*)()>(dlsym(stand_in(), counter))();
}

class Allocator : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    ASSERT_NE(stand_in(), nullptr);
    memory.keep_at_most(mebibytes(8));
  }
  void TearDown() override { memory.release_all(); }

  Memory& memory = GetParam() == "host" ? host_memory() : card_memory(0);
};

INSTANTIATE_TEST_SUITE_P(On, Allocator, testing::Values("host", "card"),
                         [](const auto& named) { return named.param; });

TEST_P(Allocator, NeverShowsARunWhatAnEarlierOneLeftBehind) {
  for (const size_t size : {size_t{256}, size_t{4096}, kMebibyte}) {
    void* first = nullptr;
    {
      const Meter meter(kRun);
      first = memory.allocate(size);
      std::memset(first, 'S', size);
      memory.free(first);
    }
    const Meter meter(kRun);
    // A little less, so that the rest of the block is padding.
    void* second = memory.allocate(size - 8);
    if (size == kMebibyte) {
      ASSERT_EQ(second, first);
    }
    EXPECT_TRUE(is_blank(second, size)) << size;
    memory.free(second);
  }
}

TEST_P(Allocator, WipesAnOutputThatOutlivedItsRun) {
  void* output = nullptr;
  {
    const Meter meter(kRun);
    output = std::memset(memory.allocate(kMebibyte), 'S', kMebibyte);
  }
  std::thread([&] { memory.free(output); }).join();
  const Meter meter(kRun);
  ASSERT_EQ(memory.allocate(kMebibyte), output);
  EXPECT_TRUE(is_blank(output, kMebibyte));
  memory.free(output);
}

TEST_P(Allocator, ReusesABlockThatARunFreedOnlyInThatRunUntilItEnds) {
  const Meter meter(kRun);
  void* freed = memory.allocate(kMebibyte);
  memory.free(freed);
  std::thread([&] {
    const Meter other(kRun);
    void* block = memory.allocate(kMebibyte);
    EXPECT_NE(block, freed);
    memory.free(block);
  }).join();
  EXPECT_EQ(memory.allocate(kMebibyte), freed);
  memory.free(freed);
  EXPECT_EQ(meter.peak(), mebibytes(1));
}

TEST_P(Allocator, HoldsARunToItsAllowanceAndCountsWhatItRefused) {
  const Meter meter(kRun, mebibytes(3));
  memory.free(memory.allocate(3 * kMebibyte));
  void* held = memory.allocate(2 * kMebibyte);
  ASSERT_NE(held, nullptr);
  EXPECT_FALSE(meter.ran_out());
  EXPECT_EQ(memory.allocate(2 * kMebibyte), nullptr);
  EXPECT_TRUE(meter.ran_out());
  EXPECT_EQ(meter.peak(), mebibytes(4));
  memory.free(held);
}

TEST_P(Allocator, SaysThatItRanOutWhenTheDeviceRefuses) {
  const Meter meter(kRun);
  EXPECT_EQ(memory.allocate(SIZE_MAX), nullptr);
  EXPECT_TRUE(meter.ran_out());
}

TEST_P(Allocator, KeepsFewFreeBlocksAndOnlyWhileRunsUseThem) {
  const auto run_with = [&](size_t count) {
    const Meter meter(kRun);
    std::vector<void*> blocks(count);
    for (void*& block : blocks) block = memory.allocate(kMebibyte);
    for (void* block : blocks) memory.free(block);
  };
  run_with(20);
  memory.release_idle();
  EXPECT_EQ(memory.kept(), mebibytes(8));
  run_with(2);
  memory.release_idle();
  EXPECT_EQ(memory.kept(), mebibytes(2));
  memory.release_idle();
  EXPECT_EQ(memory.kept(), Bytes{});
}

TEST(CardMemory, GivesWeightsBackToTheDriverAtOnce) {
  const int before = ask_stand_in("stand_in_blocks");
  void* weights = nullptr;
  {
    const Meter meter(Meter::Of::kLoad);
    card_memory(0).free(card_memory(0).allocate(100));
    weights = card_memory(0).allocate(3 * kMebibyte);
    EXPECT_EQ(meter.in_use(card_memory(0)), mebibytes(4));
    EXPECT_EQ(meter.in_use(host_memory()), Bytes{});
  }
  EXPECT_EQ(ask_stand_in("stand_in_blocks"), before + 1);
  card_memory(0).free(weights);
  EXPECT_EQ(ask_stand_in("stand_in_blocks"), before);
}

TEST(CardMemory, WaitsForQueuedKernelsBeforeARunsBlockGoesElsewhere) {
  const auto waits_in = [](Bytes allowance, bool fails) {
    const int before = ask_stand_in("stand_in_synchronisations");
    {
      const Meter meter(kRun, allowance);
      card_memory(0).free(card_memory(0).allocate(kMebibyte));
      card_memory(0).free(card_memory(0).allocate(2 * kMebibyte));
      if (fails) Meter::note_failure();
    }
    card_memory(0).release_all();
    return ask_stand_in("stand_in_synchronisations") - before;
  };
  EXPECT_EQ(waits_in(mebibytes(3), false), 0);
  EXPECT_EQ(waits_in(mebibytes(2), false), 1);
  EXPECT_EQ(waits_in(mebibytes(3), true), 1);
}

TEST(Meter, CountsTheBufferThatJoinsABatch) {
  const Tensors member{{"x", DataType::kUint8, {1, 1000}, Buffer::allocate(1000)}};
  const std::vector<const Tensors*> members{&member, &member};
  const RunModel echo = [](const Tensors& inputs) { return inputs; };
  for (const uint64_t allowance : {1999, 2000}) {
    const Meter meter(kRun, {allowance});
    EXPECT_EQ(run_batch(members, echo).has_value(), allowance == 2000);
    EXPECT_EQ(meter.ran_out(), allowance == 1999);
    EXPECT_EQ(meter.peak(), Bytes{2000});
  }
}

TEST(RequestBuffer, NeverShowsWhatAnEarlierOneHeld) {
  for (const size_t size : {size_t{100}, size_t{50'000}, 2 * kMebibyte}) {
    // The heap takes a large block from the kernel only the first time.
    for (int round = 0; round < 3; ++round) {
      const Buffer buffer = Buffer::allocate(size);
      EXPECT_TRUE(is_blank(buffer.data(), size + Buffer::kPadding)) << size;
      std::memset(buffer.data(), 'S', size + Buffer::kPadding);
    }
  }
}

}  // namespace
}  // namespace rateio::backend::memory_test
