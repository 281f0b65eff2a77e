// A stand-in for NVML, written against its header: the library, its devices and their readings.
// nvml_machine.h says how a test describes them.
#include <algorithm>

#include "nvml_machine.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
using namespace stand_in;

namespace {

constexpr unsigned kSlots = 7;

bool is_instance(const Line& line) { return value_of(line, "uuid").starts_with("MIG-"); }

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  if (!std::ifstream(machine_file())) return NVML_ERROR_DRIVER_NOT_LOADED;
  ++starts;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  if (starts > 0) --starts;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned size) {
  return starts == 0 ? NVML_ERROR_UNINITIALIZED : copy(driver_version(), version, size);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  if (starts == 0) return NVML_ERROR_UNINITIALIZED;
  *count = card_lines().size();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  const std::vector<size_t> cards = card_lines();
  if (index >= cards.size()) return NVML_ERROR_INVALID_ARGUMENT;
  return with(handle_of(cards[index]), "uuid", [&](Line&) {
    *device = handle_of(cards[index]);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  const std::vector<Line> lines = read_machine();
  const size_t next = index_of(device) + 1;
  const bool is_cut = next <= lines.size() && value_of(lines[next - 1], "mig") == "on";
  *count = is_cut || (next < lines.size() && is_instance(lines[next])) ? kSlots : 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t* instance) {
  const std::vector<Line> lines = read_machine();
  for (size_t next = index_of(device) + 1; next < lines.size() && is_instance(lines[next]);
       ++next) {
    if (lines[next].at("slot") != std::to_string(slot)) continue;
    *instance = handle_of(next);
    return NVML_SUCCESS;
  }
  return with(device, "uuid", [&](const Line& card) {
    const std::vector<Line> cut = instances_on(card);
    if (slot >= cut.size() || !cut[slot].contains("uuid")) return NVML_ERROR_NOT_FOUND;
    *instance = handle_of(index_of(device), number_of(cut[slot], "gi"));
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
  return with(device, "uuid", [&](Line& line) { return copy(line["uuid"], uuid, size); });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned size) {
  return with(device, "name", [&](Line& line) {
    std::ranges::replace(line["name"], '+', ' ');
    return copy(line["name"], name, size);
  });
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device,
                                             nvmlGpuVirtualizationMode_t* mode) {
  return get_number(device, "mode", mode);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return with(device, "total", [&](Line& line) {
    memory->total = bytes(line["total"]);
    memory->used = bytes(line["used"]) + bytes(line["reserved"]);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return with(device, "reserved", [&](Line& line) {
    memory->total = bytes(line["total"]);
    memory->reserved = bytes(line["reserved"]);
    memory->used = bytes(line["used"]);
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return get_number(device, "busy", &rates->gpu);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  return get_number(device, "milliwatts", power);
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t device, unsigned* limit) {
  return get_number(device, "limit", limit);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  return get_number(device, "millijoules", energy);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  for (int i = 0; i < count; ++i) {
    fields[i].valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    // Undefined unless the field's own status is success.
    fields[i].value.uiVal = NVML_GPU_RECOVERY_ACTION_GPU_RESET;
    fields[i].nvmlReturn = fields[i].fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
                               ? get_number(device, "recovery", &fields[i].value.uiVal)
                               : NVML_ERROR_NOT_SUPPORTED;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) {
  *version = 12090;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  const std::vector<size_t> cards = card_lines();
  *index = std::ranges::find(cards, index_of(device)) - cards.begin();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) {
  return get_number(device, "minor", minor);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  return with(device, "cc", [&](Line& line) {
    char point = 0;
    std::istringstream(line["cc"]) >> *major >> point >> *minor;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  return with(device, "remap", [&](Line& line) {
    if (!instances_on(line).empty()) return NVML_ERROR_NOT_SUPPORTED;
    *corrected = *uncorrected = 0;
    *pending = line["remap"] == "pending";
    *failed = line["remap"] == "failed";
    return NVML_SUCCESS;
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
