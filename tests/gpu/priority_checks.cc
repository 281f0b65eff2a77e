// How long a kernel on the stream that online models get waits behind lower-class work.
#include <algorithm>
#include <thread>

#include "checks.h"
#include "device/cuda/stream.h"
#include "neighbour.h"

namespace rateio::gpu {
namespace {

using namespace std::chrono_literals;

// Each keeps the card full for this long.
constexpr double kWorkMs = 50;
constexpr Work kShortKernels{.kernels = 500, .block = 100us};
constexpr Work kShortBlocks{.waves = 500, .block = 100us};
constexpr Work kLongBlocks{.block = 50ms};

constexpr int kProbes = 21;

// Median times from a probe's launch to its end, in milliseconds.
struct Waits {
  double high = 0;
  double plain = 0;
};

// Probes on each kind of stream behind `work`, which this process queues anew for each probe.
Waits measure(const char* label, const Work& work) {
  const std::shared_ptr<void> low = open_plain_stream();
  const auto median_on = [&](const char* kind, const std::shared_ptr<void>& stream) {
    launch_probe(stream.get());
    wait_for(stream.get());
    std::vector<double> waits;
    for (int tries = 0; waits.size() < kProbes; ++tries) {
      require(tries < 3 * kProbes, "the work is still under way when a probe is sent");
      launch(work, low.get());
      // Unevenly, so as not to keep step with blocks or time slices.
      std::this_thread::sleep_for(2ms + 137us * tries);
      if (work.kernels > 0 && !is_busy(low.get())) continue;
      const auto start = std::chrono::steady_clock::now();
      launch_probe(stream.get());
      wait_for(stream.get());
      waits.push_back(1000 * to_seconds(std::chrono::steady_clock::now() - start));
      wait_for(low.get());
    }
    std::ranges::sort(waits);
    note("{}, at {} priority: median {:.3f} ms, most {:.3f} ms", label, kind, waits[kProbes / 2],
         waits.back());
    return waits[kProbes / 2];
  };
  return {median_on("high", must(device::open_priority_stream(0))),
          median_on("default", open_plain_stream())};
}

}  // namespace

void priority_overtakes_waiting_blocks() {
  measure("on an idle card", {.kernels = 0});
  const Waits kernels = measure("behind 500 kernels of 0.1 ms", kShortKernels);
  const Waits blocks = measure("behind a kernel of 50 ms in blocks of 0.1 ms", kShortBlocks);
  const Waits whole = measure("behind a kernel of 50 ms in blocks as long", kLongBlocks);
  require(kernels.high < kWorkMs / 10, "it goes before kernels that have not started");
  require(blocks.high < kWorkMs / 10, "it goes before blocks that have not started");
  require(blocks.high < blocks.plain / 2, "its priority is what makes it do so");
  require(whole.high < kWorkMs * 1.2, "it waits for no more than the blocks that are running");
}

// Priority does not cross processes: the driver's time slices, or MPS, decide.
void a_neighbours_kernels_do_not_starve_ours() {
  const auto behind = [](const char* label, const Work& work) {
    const Neighbour neighbour({}, work);
    const double wait = measure(label, {.kernels = 0}).high;
    require(neighbour.is_alive(), "the other process worked throughout");
    return wait;
  };
  const double kernels = behind("behind another process's kernels of 0.1 ms", kShortKernels);
  const double whole = behind("behind another process's kernels of 50 ms", kLongBlocks);
  require(kernels < kWorkMs / 4, "it does not wait for the other's whole queue");
  require(whole < kWorkMs * 1.2, "it waits for no more than one of the other's kernels");
}

}  // namespace rateio::gpu
