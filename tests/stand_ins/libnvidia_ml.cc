// A stand-in for NVML, written against its header. Every call reads the file that STAND_IN_MACHINE
// names, so a test can change the machine under a running program; with no file, no driver is
// loaded. Each line is a device, as words of the form key=value:
//
//   uuid         GPU-... for a card; MIG-... for an instance of the card above it
//   slot         an instance's index on its card
//   name         with no spaces
//   total, reserved, used    in MiB; without `reserved` the call's second version is refused
//   busy, milliwatts, millijoules
//   mode         an nvmlGpuVirtualizationMode_t
//   recovery     an nvmlDeviceGpuRecoveryAction_t
//   error        the nvmlReturn_t of every call about it
//
// A call for a key that is missing is not supported, and one for a value "!N" returns error N.
#include <nvml.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
namespace {

using Line = std::map<std::string, std::string>;

constexpr unsigned kSlots = 7;

std::atomic<int> starts = 0;

std::ifstream open_machine() {
  const char* path = std::getenv("STAND_IN_MACHINE");
  return std::ifstream(path != nullptr ? path : "");
}

std::vector<Line> read_machine() {
  std::vector<Line> lines;
  std::ifstream file = open_machine();
  for (std::string text; std::getline(file, text);) {
    Line& line = lines.emplace_back();
    std::istringstream words(text);
    for (std::string key; std::getline(words >> std::ws, key, '=');) words >> line[key];
  }
  return lines;
}

// A handle is its line's number.
nvmlDevice_t handle_of(size_t index) {
  return reinterpret_cast<nvmlDevice_t>(index + 1);  // NOLINT(performance-no-int-to-ptr)
}
size_t index_of(nvmlDevice_t device) { return reinterpret_cast<size_t>(device) - 1; }

bool is_instance(const Line& line) { return line.at("uuid").starts_with("MIG-"); }

std::vector<size_t> card_lines() {
  std::vector<size_t> cards;
  for (size_t index = 0; const Line& line : read_machine()) {
    if (!is_instance(line)) cards.push_back(index);
    ++index;
  }
  return cards;
}

// Hands `use` the device's line, if that has a value for `key`.
template <typename Use>
nvmlReturn_t with(nvmlDevice_t device, const char* key, Use use) {
  if (starts == 0) return NVML_ERROR_UNINITIALIZED;
  std::vector<Line> lines = read_machine();
  if (index_of(device) >= lines.size()) return NVML_ERROR_INVALID_ARGUMENT;
  Line& line = lines[index_of(device)];
  if (line.contains("error")) return static_cast<nvmlReturn_t>(std::stoi(line["error"]));
  if (!line.contains(key)) return NVML_ERROR_NOT_SUPPORTED;
  if (line[key][0] == '!') return static_cast<nvmlReturn_t>(std::stoi(line[key].substr(1)));
  return use(line);
}

template <typename Number>
nvmlReturn_t get_number(nvmlDevice_t device, const char* key, Number* number) {
  return with(device, key, [&](Line& line) {
    *number = static_cast<Number>(std::stoull(line[key]));
    return NVML_SUCCESS;
  });
}

nvmlReturn_t copy(const std::string& text, char* buffer, unsigned size) {
  if (text.size() >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::memcpy(buffer, text.c_str(), text.size() + 1);
  return NVML_SUCCESS;
}

unsigned long long bytes(const std::string& mebibytes) {
  return std::strtoull(mebibytes.c_str(), nullptr, 10) << 20;
}

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  if (!open_machine()) return NVML_ERROR_DRIVER_NOT_LOADED;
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
  return starts == 0 ? NVML_ERROR_UNINITIALIZED : copy("575.57.08", version, size);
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
  *count = next < lines.size() && is_instance(lines[next]) ? kSlots : 0;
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
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
  return with(device, "uuid", [&](Line& line) { return copy(line["uuid"], uuid, size); });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned size) {
  return with(device, "name", [&](Line& line) { return copy(line["name"], name, size); });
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
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
