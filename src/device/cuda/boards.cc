#include "device/cuda/boards.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "device/cuda/nvml_call.h"

namespace rateio::device {
namespace {

static_assert(Boards::kAnyProcess == NVML_COMPUTEMODE_DEFAULT);
static_assert(Boards::kExclusiveProcess == NVML_COMPUTEMODE_EXCLUSIVE_PROCESS);

constexpr unsigned kMostListed = 1U << 16;
constexpr auto kUnknownMemory = static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE);
constexpr int kMostFaultsAtOnce = 256;

// `list` takes room for so many, and says how many there are. That may grow between two calls.
template <typename Item>
nvmlReturn_t list_all(std::vector<Item>& items, const auto& list) {
  for (unsigned room = 128; room <= kMostListed;) {
    items.assign(room, {});
    unsigned count = room;
    const nvmlReturn_t status = list(&count, items.data());
    if (status != NVML_ERROR_INSUFFICIENT_SIZE) {
      items.resize(status == NVML_SUCCESS ? std::min(count, room) : 0);
      return status;
    }
    room = 2 * std::max(room, std::min(count, kMostListed));
  }
  items.clear();
  return NVML_ERROR_INSUFFICIENT_SIZE;
}

void read_facts(void* library, Board& board) {
  nvmlDevice_t handle = board.card.handle;
  RATEIO_NVML(library, nvmlDeviceGetIndex, handle, &board.index);
  if (unsigned minor = 0;
      RATEIO_NVML(library, nvmlDeviceGetMinorNumber, handle, &minor) == NVML_SUCCESS) {
    board.minor = minor;
  }
  RATEIO_NVML(library, nvmlDeviceGetCudaComputeCapability, handle, &board.major_version,
              &board.minor_version);
  if (nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
      RATEIO_NVML(library, nvmlDeviceGetMemoryInfo_v2, handle, &memory) == NVML_SUCCESS) {
    board.total_mib = memory.total >> 20;
    board.usable_mib = (memory.total - memory.reserved) >> 20;
  } else if (nvmlMemory_t old{};
             RATEIO_NVML(library, nvmlDeviceGetMemoryInfo, handle, &old) == NVML_SUCCESS) {
    board.total_mib = board.usable_mib = old.total >> 20;
  }
  unsigned current = 0;
  unsigned pending = 0;
  const nvmlReturn_t status =
      RATEIO_NVML(library, nvmlDeviceGetMigMode, handle, &current, &pending);
  board.can_mig = status == NVML_SUCCESS;
  board.is_mig = board.can_mig && current == NVML_DEVICE_MIG_ENABLE;
  board.knows_instances = board.can_mig || status == NVML_ERROR_NOT_SUPPORTED;
}

std::string_view find_ailment(void* library, nvmlDevice_t handle) {
  unsigned rows = 0;
  unsigned is_pending = 0;
  unsigned has_failed = 0;
  if (RATEIO_NVML(library, nvmlDeviceGetRemappedRows, handle, &rows, &rows, &is_pending,
                  &has_failed) == NVML_SUCCESS) {
    if (has_failed != 0) return "it could not remap memory that has failed";
    if (is_pending != 0) return "it must be reset to remap memory that has failed";
  }
  if (nvmlEnableState_t retires{}; RATEIO_NVML(library, nvmlDeviceGetRetiredPagesPendingStatus,
                                               handle, &retires) == NVML_SUCCESS &&
                                   retires == NVML_FEATURE_ENABLED) {
    return "it must be reset to retire memory that has failed";
  }
#ifdef NVML_FI_DEV_GET_GPU_RECOVERY_ACTION  // tests/gpu may be built with an older header.
  if (nvmlFieldValue_t field{.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
      RATEIO_NVML(library, nvmlDeviceGetFieldValues, handle, 1, &field) == NVML_SUCCESS &&
      field.nvmlReturn == NVML_SUCCESS && field.value.uiVal != NVML_GPU_RECOVERY_ACTION_NONE) {
    return "its driver asks for it to be drained";
  }
#endif
  if (nvmlComputeMode_t mode{};
      RATEIO_NVML(library, nvmlDeviceGetComputeMode, handle, &mode) == NVML_SUCCESS &&
      mode == NVML_COMPUTEMODE_PROHIBITED) {
    return "its compute mode is PROHIBITED";
  }
  return "";
}

// One process may be in all three of the driver's lists, each time with all of its memory.
void read_processes(void* library, const ManagedCard& device, Board& board) {
  using List = decltype(nvmlDeviceGetComputeRunningProcesses_v3);
  std::map<uint32_t, BoardProcess> found;
  const auto add = [&](const std::string& symbol, bool computes, bool is_mps) {
    std::vector<nvmlProcessInfo_t> listed;
    const nvmlReturn_t status = list_all(listed, [&](unsigned* count, nvmlProcessInfo_t* room) {
      const auto ask = [&](const char* version) {
        return nvml::call<List>(library, (symbol + version).c_str(), device.handle, count, room);
      };
      // Release 535.98 withdrew the third version for a while. The second has the same layout.
      const nvmlReturn_t latest = ask("_v3");
      return latest == NVML_ERROR_FUNCTION_NOT_FOUND ? ask("_v2") : latest;
    });
    for (const nvmlProcessInfo_t& info : listed) {
      BoardProcess& process =
          found.try_emplace(info.pid, BoardProcess{.pid = info.pid, .computes = false})
              .first->second;
      if (device.kind == CardKind::kMig) process.instance = device.uuid;
      if (info.usedGpuMemory != kUnknownMemory) {
        process.memory = std::max(process.memory.value_or(Bytes()), Bytes{info.usedGpuMemory});
      }
      process.computes |= computes;
      process.is_mps_client |= is_mps;
    }
    return status == NVML_SUCCESS;
  };
  board.knows_processes &= add("nvmlDeviceGetComputeRunningProcesses", true, false);
  add("nvmlDeviceGetMPSComputeRunningProcesses", true, true);
  add("nvmlDeviceGetGraphicsRunningProcesses", false, false);
  for (const auto& entry : found) board.processes.push_back(entry.second);
}

void read_sm_use(void* library, Duration window, Board& board) {
  namespace chrono = std::chrono;
  const auto since =
      chrono::floor<chrono::microseconds>(chrono::system_clock::now().time_since_epoch() - window);
  std::vector<nvmlProcessUtilizationSample_t> samples;
  const nvmlReturn_t status = list_all(samples, [&](unsigned* count, auto* room) {
    return RATEIO_NVML(library, nvmlDeviceGetProcessUtilization, board.card.handle, room, count,
                       static_cast<unsigned long long>(since.count()));
  });
  if (status != NVML_SUCCESS && status != NVML_ERROR_NOT_FOUND) return;
  for (BoardProcess& process : board.processes) {
    double sum = 0;
    int count = 0;
    for (const nvmlProcessUtilizationSample_t& sample : samples) {
      if (sample.pid != process.pid || sample.smUtil > 100) continue;
      sum += sample.smUtil / 100.0;
      ++count;
    }
    // An idle process has no sample. Nor has an MPS client whose work is put down to its server.
    if (count > 0 || !process.is_mps_client) process.sm = sum / std::max(count, 1);
  }
}

struct NvLinks {
  uint32_t to_switches = 0;
  uint32_t to_peer = 0;
};

NvLinks count_nvlinks(void* library, nvmlDevice_t from, nvmlDevice_t peer) {
  NvLinks links;
  nvmlPciInfo_t wanted{};
  if (RATEIO_NVML(library, nvmlDeviceGetPciInfo_v3, peer, &wanted) != NVML_SUCCESS) return links;
  for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; ++link) {
    if (nvmlEnableState_t state{};
        RATEIO_NVML(library, nvmlDeviceGetNvLinkState, from, link, &state) != NVML_SUCCESS ||
        state != NVML_FEATURE_ENABLED) {
      continue;
    }
    if (nvmlIntNvLinkDeviceType_t type{}; RATEIO_NVML(library, nvmlDeviceGetNvLinkRemoteDeviceType,
                                                      from, link, &type) == NVML_SUCCESS &&
                                          type == NVML_NVLINK_DEVICE_TYPE_SWITCH) {
      ++links.to_switches;
    } else if (nvmlPciInfo_t end{}; RATEIO_NVML(library, nvmlDeviceGetNvLinkRemotePciInfo_v2, from,
                                                link, &end) == NVML_SUCCESS &&
                                    end.domain == wanted.domain && end.bus == wanted.bus &&
                                    end.device == wanted.device) {
      ++links.to_peer;
    }
  }
  return links;
}

// These made each entry of a list of processes longer, under the same names. A list would be
// misread, and could overrun its buffer.
bool has_longer_entries(const std::string& driver) {
  int release = 0;
  char point = 0;
  int update = 0;
  std::istringstream(driver) >> release >> point >> update;
  return release == 535 && update < 98;
}

}  // namespace

Result<Boards> Boards::open(const char* library) {
  Nvml nvml = RATEIO_TRY(Nvml::open(library));
  if (const auto driver = nvml.driver_version(); driver && has_longer_entries(*driver)) {
    return fail(Code::kUnsupported,
                "driver {} lists processes in a layout of its own; install 535.98 or later",
                *driver);
  }
  return Boards(std::move(nvml), dlopen(library, RTLD_NOW));
}

std::optional<int> Boards::cuda_version() const {
  int version = 0;
  // The second version needs libcuda, which may be where no search finds it.
  if (RATEIO_NVML(library_, nvmlSystemGetCudaDriverVersion, &version) != NVML_SUCCESS) return {};
  return version;
}

Result<std::vector<Board>> Boards::read(Duration sm_window) const {
  const std::vector<ManagedCard> devices = RATEIO_TRY(nvml_.list());
  std::vector<Board> boards;
  for (const ManagedCard& device : devices) {
    if (device.kind == CardKind::kMig) {
      read_processes(library_, device, boards.back());
      continue;
    }
    Board& board = boards.emplace_back();
    board.card = device;
    board.reading = nvml_.read(device);
    read_facts(library_, board);
    board.ailment = find_ailment(library_, device.handle);
    if (board.is_mig) {
      read_instances(board, devices);
    } else {
      read_processes(library_, device, board);
      read_sm_use(library_, sm_window, board);
    }
  }
  return boards;
}

BoardLink Boards::link(const Board& a, const Board& b) const {
  using enum BoardLink::Path;
  const NvLinks out = count_nvlinks(library_, a.card.handle, b.card.handle);
  const NvLinks back = count_nvlinks(library_, b.card.handle, a.card.handle);
  BoardLink link{.nvlinks = std::min(out.to_peer, back.to_peer) +
                            std::min(out.to_switches, back.to_switches)};
  if (nvmlGpuTopologyLevel_t level{};
      RATEIO_NVML(library_, nvmlDeviceGetTopologyCommonAncestor, a.card.handle, b.card.handle,
                  &level) == NVML_SUCCESS) {
    if (level <= NVML_TOPOLOGY_NODE) link.path = kNumaNode;
    if (level <= NVML_TOPOLOGY_HOSTBRIDGE) link.path = kHostBridge;
    if (level <= NVML_TOPOLOGY_MULTIPLE) link.path = kSwitches;
    if (level <= NVML_TOPOLOGY_SINGLE) link.path = kSwitch;
  }
  return link;
}

Result<> Boards::listen_to(const Board& board) {
  unsigned long long types = 0;
  RATEIO_NVML(library_, nvmlDeviceGetSupportedEventTypes, board.card.handle, &types);
  types &= nvmlEventTypeXidCriticalError | nvmlEventTypeDoubleBitEccError;
  if (types == 0) return {};
  nvmlEventSet_t set{};
  RATEIO_TRY(
      nvml::check(library_, "listen for faults", RATEIO_NVML(library_, nvmlEventSetCreate, &set)));
  const std::shared_ptr<nvmlEventSet_st> owned(set, [library = library_](nvmlEventSet_t made) {
    RATEIO_NVML(library, nvmlEventSetFree, made);
  });
  const auto ask_for = [&](unsigned long long wanted) {
    return RATEIO_NVML(library_, nvmlDeviceRegisterEvents, board.card.handle, wanted, set);
  };
  nvmlReturn_t status = ask_for(types);
  // It is all or none, and a card with ECC turned off has no such events.
  if (status == NVML_ERROR_NOT_SUPPORTED) status = ask_for(nvmlEventTypeXidCriticalError);
  RATEIO_TRY(nvml::check(library_, "listen for faults", status));
  events_.push_back(owned);
  return {};
}

std::vector<BoardFault> Boards::take_faults() const {
  std::vector<BoardFault> faults;
  for (const auto& set : events_) {
    for (int taken = 0; taken < kMostFaultsAtOnce; ++taken) {
      nvmlEventData_t event{};
      if (RATEIO_NVML(library_, nvmlEventSetWait_v2, set.get(), &event, 0U) != NVML_SUCCESS) break;
      // A card that cannot give its UUID is lost, which read() shows.
      nvml::Text uuid{};
      RATEIO_NVML(library_, nvmlDeviceGetUUID, event.device, uuid.data(), uuid.size());
      faults.push_back({uuid.data()});
      if (event.eventType == nvmlEventTypeXidCriticalError) faults.back().xid = event.eventData;
    }
  }
  return faults;
}

Result<int> Boards::compute_mode(const Board& board) const {
  nvmlComputeMode_t mode{};
  RATEIO_TRY(
      nvml::check(library_, "read the compute mode",
                  RATEIO_NVML(library_, nvmlDeviceGetComputeMode, board.card.handle, &mode)));
  return mode;
}

Result<> Boards::set_compute_mode(const Board& board, int mode) const {
  return nvml::check(library_, "set the compute mode",
                     RATEIO_NVML(library_, nvmlDeviceSetComputeMode, board.card.handle,
                                 static_cast<nvmlComputeMode_t>(mode)));
}

}  // namespace rateio::device
