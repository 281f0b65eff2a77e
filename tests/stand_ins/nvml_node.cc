// The stand-in NVML's links, processes, faults and compute modes.
#include <algorithm>
#include <set>

#include "nvml_machine.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
using namespace stand_in;

struct nvmlEventSet_st {
  std::map<std::string, nvmlDevice_t> cards;
  // Faults from before it listened, and those that it has had.
  std::multiset<Line> past;
};

namespace {

template <typename Use>
nvmlReturn_t with_link(nvmlDevice_t device, unsigned link, Use use) {
  return with(device, "nvlinks", [&](Line& line) {
    std::istringstream ends(line["nvlinks"]);
    std::string end;
    for (unsigned i = 0; i <= link; ++i) {
      if (!std::getline(ends, end, ',')) return NVML_ERROR_INVALID_ARGUMENT;
    }
    use(end);
    return NVML_SUCCESS;
  });
}

template <typename Item>
nvmlReturn_t hand_over(const std::vector<Item>& items, unsigned* count, Item* room) {
  const bool fits = items.size() <= *count;
  *count = items.size();
  if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::ranges::copy(items, room);
  return NVML_SUCCESS;
}

nvmlReturn_t list_processes(nvmlDevice_t device, const std::set<std::string>& kinds,
                            unsigned* count, nvmlProcessInfo_t* room) {
  return with(device, "uuid", [&](const Line& card) {
    if (const nvmlReturn_t status = failure(card, "processes")) return status;
    std::vector<nvmlProcessInfo_t> found;
    for (const Line& line : processes_on(card)) {
      if (!kinds.contains(value_of(line, "kind"))) continue;
      found.push_back({number_of(line, "pid"),
                       line.contains("used") ? bytes(line.at("used")) : ~0ULL, ~0U, ~0U});
    }
    return hand_over(found, count, room);
  });
}

bool is_mode_of(const Line& line, const Line& card) {
  return line.contains("compute") && line.at("card") == card.at("uuid");
}

}  // namespace

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {};
  return nvmlDeviceGetIndex(device, &pci->bus);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t* state) {
  return with_link(device, link, [&](const std::string&) { *state = NVML_FEATURE_ENABLED; });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* type) {
  return with_link(device, link, [&](const std::string& end) {
    *type = end == "s" ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t* pci) {
  return with_link(device, link, [&](const std::string& end) {
    *pci = {};
    pci->bus = end == "s" ? 255 : std::stoul(end);
  });
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t first, nvmlDevice_t second,
                                                 nvmlGpuTopologyLevel_t* level) {
  return with(first, "numa", [&](const Line& a) {
    return with(second, "numa", [&](const Line& b) {
      const auto share = [&](const char* key) {
        return a.contains(key) && a.at(key) == value_of(b, key);
      };
      *level = share("numa") ? NVML_TOPOLOGY_NODE : NVML_TOPOLOGY_SYSTEM;
      if (share("bridge")) *level = NVML_TOPOLOGY_HOSTBRIDGE;
      if (share("switch")) *level = NVML_TOPOLOGY_SINGLE;
      return NVML_SUCCESS;
    });
  });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* room) {
  if (driver_version() == "535.98") return NVML_ERROR_FUNCTION_NOT_FOUND;
  return list_processes(device, {"", "mps"}, count, room);
}

extern "C" nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device,
                                                                unsigned* count,
                                                                nvmlProcessInfo_v2_t* room) {
  return list_processes(device, {"", "mps"}, count, room);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                        nvmlProcessInfo_t* room) {
  return list_processes(device, {"mps"}, count, room);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* room) {
  return list_processes(device, {"graphics"}, count, room);
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t* room, unsigned* count,
                                             unsigned long long since) {
  return with(device, "busy", [&](const Line& card) {
    std::vector<nvmlProcessUtilizationSample_t> found;
    for (const Line& line : processes_on(card)) {
      if (number_of(line, "sm") == 0) continue;
      found.push_back({number_of(line, "pid"), since + 1, number_of(line, "sm"), 0, 0, 0});
    }
    return found.empty() ? NVML_ERROR_NOT_FOUND : hand_over(found, count, room);
  });
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  const std::vector<Line> lines = read_machine();
  *set = new nvmlEventSet_st{{}, {lines.begin(), lines.end()}};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t /*device*/, unsigned long long* types) {
  *types = nvmlEventTypeXidCriticalError | nvmlEventTypeDoubleBitEccError | nvmlEventTypeClock;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  return with(device, "uuid", [&](Line& line) {
    if (const nvmlReturn_t status = failure(line, "events")) return status;
    if (line["ecc"] == "off" && (types & nvmlEventTypeDoubleBitEccError) != 0) {
      return NVML_ERROR_NOT_SUPPORTED;
    }
    set->cards[line["uuid"]] = device;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned /*wait*/) {
  std::multiset<Line> seen;
  for (const Line& line : read_machine()) {
    if (!line.contains("xid") || !set->cards.contains(line.at("on"))) continue;
    seen.insert(line);
    if (seen.count(line) <= set->past.count(line)) continue;
    set->past.insert(line);
    const unsigned long long type =
        line.at("xid") == "ecc" ? nvmlEventTypeDoubleBitEccError : nvmlEventTypeXidCriticalError;
    *event = {set->cards[line.at("on")], type, number_of(line, "xid"), ~0U, ~0U};
    return NVML_SUCCESS;
  }
  return NVML_ERROR_TIMEOUT;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
  return with(device, "uuid", [&](const Line& card) {
    *mode = NVML_COMPUTEMODE_DEFAULT;
    for (const Line& line : read_state()) {
      if (is_mode_of(line, card))
        *mode = static_cast<nvmlComputeMode_t>(number_of(line, "compute"));
    }
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceSetComputeMode(nvmlDevice_t device, nvmlComputeMode_t mode) {
  return with(device, "uuid", [&](const Line& card) {
    if (const nvmlReturn_t status = failure(card, "exclusive")) return status;
    if (value_of(card, "mig") == "on") return NVML_ERROR_NOT_SUPPORTED;
    std::vector<Line> state = read_state();
    std::erase_if(state, [&](const Line& line) { return is_mode_of(line, card); });
    state.push_back({{"card", card.at("uuid")}, {"compute", std::to_string(mode)}});
    write_state(state);
    return NVML_SUCCESS;
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
