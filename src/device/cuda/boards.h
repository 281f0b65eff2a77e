// NVML for whoever looks after a whole machine: what its cards are, how they are linked, what runs
// on them, their faults, their compute mode and their MIG instances.
#pragma once

#include "device/cuda/nvml.h"

// NOLINTNEXTLINE(readability-identifier-naming): NVML's handle
struct nvmlEventSet_st;

namespace rateio::device {

struct InstanceProfile {
  // "1g.10gb" or "1g.10gb+me".
  std::string name;
  uint32_t id = 0;
  uint32_t compute_slices = 1;
  uint32_t memory_slices = 1;
  // A bit for each memory slice at which an instance may start.
  uint32_t starts = 0;
  uint32_t mib = 0;
};

// A GPU instance.
struct MigInstance {
  uint32_t id = 0;
  std::string profile;
  // In memory slices.
  uint32_t start = 0;
  uint32_t size = 1;
  // Of its first compute instance. The UUID is empty while it has none.
  std::string uuid;
  uint32_t compute_id = 0;
};

struct BoardProcess {
  // In the machine's own PID namespace.
  uint32_t pid = 0;
  // The UUID of the MIG device that it runs in, if any.
  std::string instance;
  std::optional<Bytes> memory;
  // The part of the time in which its kernels ran, from 0 to 1.
  std::optional<double> sm;
  bool is_mps_client = false;
  bool computes = true;
};

struct Board {
  ManagedCard card;
  // NVML's, and the N of /dev/nvidiaN.
  uint32_t index = 0;
  std::optional<uint32_t> minor;
  // With and without what the driver keeps. Both are 0 where it does not say.
  uint32_t total_mib = 0;
  uint32_t usable_mib = 0;
  // The compute capability, or zeros.
  int major_version = 0;
  int minor_version = 0;
  bool can_mig = false;
  bool is_mig = false;
  CardReading reading;
  // Why it should get no more work, though what runs on it may go on.
  std::string ailment;
  // Only in MIG mode. The profiles are in the driver's order.
  std::vector<InstanceProfile> profiles;
  std::vector<MigInstance> instances;
  // Whether the driver listed all of each.
  bool knows_instances = true;
  bool knows_processes = true;
  std::vector<BoardProcess> processes;
};

struct BoardLink {
  // What two cards' PCIe paths first have in common, from the farthest.
  enum class Path { kMachine, kNumaNode, kHostBridge, kSwitches, kSwitch };

  Path path = Path::kMachine;
  // Direct, or through NVSwitches.
  uint32_t nvlinks = 0;
};

struct BoardFault {
  std::string uuid;
  // None for an uncorrectable ECC error.
  std::optional<uint64_t> xid;
};

// For one thread at a time. While it lives the driver can be neither unloaded nor reset. A Board is
// good while the Boards that read it lives.
class Boards {
 public:
  // Also refuses a driver whose answers would be misread.
  static Result<Boards> open(const char* library = "libnvidia-ml.so.1");

  std::optional<std::string> driver_version() const { return nvml_.driver_version(); }
  // 12090 is 12.9.
  std::optional<int> cuda_version() const;

  // Without those that are lost or barred to this process. SM use is since `sm_window` ago.
  Result<std::vector<Board>> read(Duration sm_window) const;
  BoardLink link(const Board& a, const Board& b) const;

  // From now on take_faults() has this card's, if it can report any.
  Result<> listen_to(const Board& board);
  // Never waits.
  std::vector<BoardFault> take_faults() const;

  // These are the only calls that change a card, but for the first, and they take root.
  // A mode is an nvmlComputeMode_t.
  static constexpr int kAnyProcess = 0;
  static constexpr int kExclusiveProcess = 3;
  Result<int> compute_mode(const Board& board) const;
  Result<> set_compute_mode(const Board& board, int mode) const;
  // Makes a GPU instance, which is of no use until it is completed. Returns its id.
  Result<uint32_t> cut(const Board& board, const InstanceProfile& profile, uint32_t start) const;
  // Gives it one compute instance that fills it.
  Result<> complete(const Board& board, uint32_t instance) const;
  // The driver refuses while a process uses it.
  Result<> remove(const Board& board, uint32_t instance) const;

 private:
  Boards(Nvml nvml, void* library) : nvml_(std::move(nvml)), library_(library) {}

  void read_instances(Board& board, const std::vector<ManagedCard>& devices) const;

  Nvml nvml_;
  void* library_;
  // One for each card, since a card that fails to join a set spoils it. Freed before NVML is shut
  // down.
  std::vector<std::shared_ptr<nvmlEventSet_st>> events_;
};

}  // namespace rateio::device
