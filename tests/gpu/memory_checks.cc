#include <array>

#include "backend/memory.h"
#include "card.h"
#include "checks.h"
#include "device/cuda/stream.h"

namespace rateio::gpu {
namespace {

using backend::Memory;
using backend::Meter;

constexpr size_t kMebibyte = size_t{1} << 20;

void* take(size_t size) {
  void* data = backend::card_memory(0).allocate(size);
  require(data != nullptr, "memory that is free can be had");
  return data;
}

// What the server asks of the card for a model: a stream, weights, and a run's buffers.
void load_run_and_unload() {
  Memory& memory = backend::card_memory(0);
  const std::shared_ptr<void> stream = must(device::open_priority_stream(0));
  std::vector<void*> weights;
  {
    const Meter load(Meter::Of::kLoad);
    for (const size_t size : {size_t{1536}, 3 * kMebibyte, 200 * kMebibyte + 1}) {
      weights.push_back(take(size));
    }
  }
  {
    const Meter run(Meter::Of::kRun);
    void* working = take(10 * kMebibyte);
    launch_probe(stream.get());
    wait_for(stream.get());
    memory.free(working);
  }
  for (void* data : weights) memory.free(data);
  memory.release_all();
}

}  // namespace

void memory_returns_to_its_baseline() {
  // The first makes the context and loads the kernel, which stay.
  load_run_and_unload();
  const double before = in_mebibytes(free_memory());
  for (int cycle = 0; cycle < 100; ++cycle) load_run_and_unload();
  const double after = in_mebibytes(free_memory());
  note("{:.0f} MiB were free, and {:.0f} are after 100 cycles", before, after);
  require(after >= before - 8, "at most 8 MiB stay behind");
}

void a_failed_allocation_is_survived() {
  Memory& memory = backend::card_memory(0);
  load_run_and_unload();
  const size_t free = free_memory();
  {
    const Meter run(Meter::Of::kRun);
    std::vector<void*> blocks;
    while (blocks.size() < 64) {
      void* data = memory.allocate(free / 16);
      if (data == nullptr) break;
      blocks.push_back(data);
    }
    note("{} sixteenths of the free memory could be had", blocks.size());
    for (void* data : blocks) memory.free(data);
    require(blocks.size() >= 12 && blocks.size() <= 16, "the card refuses once it is full");
    require(run.ran_out(), "the run is known to have run out");
  }
  load_run_and_unload();
  require(free_memory() + 8 * kMebibyte >= free, "all of it comes back");
}

void reused_memory_is_wiped() {
  for (const size_t size : {size_t{1000}, 8 * kMebibyte, 300 * kMebibyte}) {
    for (int run = 0; run < 3; ++run) {
      const Meter meter(Meter::Of::kRun);
      void* data = take(size);
      require(holds_only(data, size, 0), "a run finds only zeros");
      fill(data, size, 0xA5);
      require(holds_only(data, size, 0xA5), "the pattern is planted");
      backend::card_memory(0).free(data);
    }
  }
  backend::card_memory(0).release_all();
}

}  // namespace rateio::gpu
