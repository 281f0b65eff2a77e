// What the agent reads through NVML. Nothing here changes a card.
#include <algorithm>
#include <thread>

#include "checks.h"
#include "device/cuda/boards.h"
#include "neighbour.h"

namespace rateio::gpu {
namespace {

using device::Board;
using device::BoardProcess;
using device::Boards;
using namespace std::chrono_literals;

std::vector<BoardProcess> all_processes(const Boards& nvml) {
  std::vector<BoardProcess> processes;
  for (const Board& board : must(nvml.read(2s))) {
    processes.insert(processes.end(), board.processes.begin(), board.processes.end());
  }
  return processes;
}

void check_places(const Board& board) {
  require(board.knows_instances && !board.profiles.empty(),
          "the driver lists profiles and instances");
  const uint32_t slices =
      std::ranges::max(board.profiles, {}, &device::InstanceProfile::memory_slices).memory_slices;
  require(slices <= 8, "a card has at most eight memory slices");
  for (const device::InstanceProfile& profile : board.profiles) {
    note("{}: {} compute and {} memory slices, starts {:02x}, {} MiB", profile.name,
         profile.compute_slices, profile.memory_slices, profile.starts, profile.mib);
    require(profile.name.starts_with(fmt::format("{}g.", profile.compute_slices)),
            "a profile is named as users write it");
    require(profile.starts != 0 && profile.starts >> (slices - profile.memory_slices + 1) == 0,
            "each place lies within the card");
  }
  for (const device::MigInstance& instance : board.instances) {
    note("{} at slice {}: {}", instance.profile, instance.start, instance.uuid);
    const auto profile =
        std::ranges::find(board.profiles, instance.profile, &device::InstanceProfile::name);
    require((profile->starts >> instance.start & 1U) != 0, "an instance stands on such a place");
  }
}

}  // namespace

void boards_are_described() {
  Boards nvml = must(Boards::open());
  const std::vector<Board> boards = must(nvml.read(2s));
  require(!boards.empty() && nvml.cuda_version() >= 12'000,
          "there are cards, and CUDA 12 or later");
  for (const Board& board : boards) {
    note("{}: {} of {} MiB, capability {}.{}, compute mode {}", board.card.product,
         board.usable_mib, board.total_mib, board.major_version, board.minor_version,
         must(nvml.compute_mode(board)));
    require(board.minor && board.major_version > 0, "it has a device number and a capability");
    require(board.is_mig || board.usable_mib > board.total_mib * 0.8, "most memory can be used");
    require(board.ailment.empty(), "a working card has no ailment");
    require(nvml.listen_to(board).has_value(), "its faults can be listened for");
    if (&board == &boards.front()) continue;
    const device::BoardLink out = nvml.link(boards.front(), board);
    const device::BoardLink back = nvml.link(board, boards.front());
    note("from the first: path {}, {} NVLinks", static_cast<int>(out.path), out.nvlinks);
    require(out.path == back.path && out.nvlinks == back.nvlinks, "a link is the same both ways");
  }
  require(nvml.take_faults().empty(), "a working card reports no fault");
}

void mig_places_are_as_the_scheduler_assumes() {
  const Boards nvml = must(Boards::open());
  std::vector<Board> boards = must(nvml.read(2s));
  std::erase_if(boards, [](const Board& board) { return !board.is_mig; });
  if (boards.empty()) throw Skipped("no card is in MIG mode");
  std::ranges::for_each(boards, check_places);
}

void a_process_is_listed_with_its_memory() {
  const Boards nvml = must(Boards::open());
  const Neighbour neighbour(mebibytes(1024), {.kernels = 80, .block = 50ms});
  std::this_thread::sleep_for(2s);
  const std::vector<BoardProcess> processes = all_processes(nvml);
  if (processes.empty()) throw Skipped("the driver shows no process in this PID namespace");
  const BoardProcess largest = std::ranges::max(processes, {}, &BoardProcess::memory);
  note("pid {} has {:.0f} MiB, and SM use {:.2f} (-1 is none)", largest.pid,
       in_mebibytes(largest.memory.value_or(Bytes()).count), largest.sm.value_or(-1));
  require(largest.memory >= mebibytes(1024), "it is listed with all of its memory");
  require(largest.sm.value_or(1) > 0, "a busy process is not taken for idle");
}

}  // namespace rateio::gpu
