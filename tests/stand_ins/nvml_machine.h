// The machine that the stand-in NVML shows. Every call reads the file that STAND_IN_MACHINE names,
// so a test can change the machine under a running program; with no file, no driver is loaded. Each
// line is words of the form key=value. A device's handle is its line, so keep devices first.
//
// A device:
//   uuid         GPU-... for a card; MIG-... for a fixed instance of the card above it
//   slot         a fixed instance's index on its card
//   name         with + for a space
//   total, reserved, used    in MiB; without `reserved` the call's second version is refused
//   busy, milliwatts, limit (in milliwatts), millijoules, minor
//   driver       on the first line, another version than 575.57.08. That of 535.98 has only the
//                second version of the lists of processes
//   ecc          off, for a card that lists ECC events but refuses them
//   cc           the compute capability, such as 9.0
//   mode         an nvmlGpuVirtualizationMode_t
//   recovery     an nvmlDeviceGpuRecoveryAction_t
//   remap        ok, pending or failed
//   numa, bridge, switch     cards with the same value have that in common
//   nvlinks      where each link ends, with commas between: a card's index, or s for an NVSwitch
//   mig          on or off. It is cut as an H100 of 80 GB is
//   cut, complete, exclusive, processes, events    only to fail with "!N": making a GPU instance,
//                making a compute instance, setting the compute mode, listing processes, listening
//                for faults. With complete=crash the caller is killed
//   error        the nvmlReturn_t of every call about it
// A call for a key that is missing is not supported, and one for a value "!N" returns error N.
//
// A process: pid, on (a device's UUID), used (MiB, or absent), sm (percent), and kind: mps for an
// MPS client or graphics. A fault, which each listener gets once: xid (a number, or ecc) and on.
//
// What callers change outlives them, in a file of the same name and ".state". A test may write it
// too. A GPU instance: card, gi (its id), profile (an id), start, and once it has a compute
// instance uuid. A compute mode: card and compute.
#pragma once

#include <nvml.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace stand_in {

using Line = std::map<std::string, std::string>;

inline std::atomic<int> starts = 0;

inline std::string machine_file() {
  const char* path = std::getenv("STAND_IN_MACHINE");
  return path != nullptr ? path : "";
}

inline std::vector<Line> read_lines(const std::string& path) {
  std::vector<Line> lines;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    Line& line = lines.emplace_back();
    std::istringstream words(text);
    for (std::string key; std::getline(words >> std::ws, key, '=');) words >> line[key];
  }
  return lines;
}

inline std::vector<Line> read_machine() { return read_lines(machine_file()); }
inline std::vector<Line> read_state() { return read_lines(machine_file() + ".state"); }

inline void write_state(const std::vector<Line>& lines) {
  const std::string path = machine_file() + ".state";
  for (std::ofstream file(path + ".new"); const Line& line : lines) {
    for (const auto& [key, value] : line) file << key << '=' << value << ' ';
    file << '\n';
  }
  std::filesystem::rename(path + ".new", path);
}

inline std::string value_of(const Line& line, const char* key) {
  return line.contains(key) ? line.at(key) : "";
}
inline unsigned number_of(const Line& line, const char* key) {
  return std::strtoul(value_of(line, key).c_str(), nullptr, 10);
}

inline std::string driver_version() {
  const std::vector<Line> lines = read_machine();
  return !lines.empty() && lines[0].contains("driver") ? lines[0].at("driver") : "575.57.08";
}

// Any handle is its card's line, and for what was cut from that card the GPU instance's id.
template <typename Handle = nvmlDevice_t>
Handle handle_of(size_t index, size_t instance = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<Handle>(instance << 16 | (index + 1));
}
inline size_t index_of(const void* handle) {
  return (reinterpret_cast<size_t>(handle) & 0xffff) - 1;
}
inline unsigned instance_of(const void* handle) { return reinterpret_cast<size_t>(handle) >> 16; }

inline std::vector<size_t> card_lines() {
  std::vector<size_t> cards;
  for (size_t index = 0; const Line& line : read_machine()) {
    if (value_of(line, "uuid").starts_with("GPU-")) cards.push_back(index);
    ++index;
  }
  return cards;
}

inline std::vector<Line> instances_on(const Line& card) {
  std::vector<Line> lines = read_state();
  std::erase_if(lines, [&](const Line& line) {
    return !line.contains("gi") || value_of(line, "card") != card.at("uuid");
  });
  return lines;
}

inline std::optional<Line> line_of(const void* handle) {
  const std::vector<Line> lines = read_machine();
  if (index_of(handle) >= lines.size() || !lines[index_of(handle)].contains("uuid")) return {};
  if (instance_of(handle) == 0) return lines[index_of(handle)];
  for (const Line& line : instances_on(lines[index_of(handle)])) {
    if (number_of(line, "gi") == instance_of(handle)) return line;
  }
  return {};
}

inline nvmlReturn_t failure(const Line& line, const char* key) {
  const std::string value = value_of(line, key);
  return value.starts_with('!') ? static_cast<nvmlReturn_t>(std::stoi(value.substr(1)))
                                : NVML_SUCCESS;
}

// Hands `use` the handle's line, if that has a value for `key`.
template <typename Use>
nvmlReturn_t with(const void* handle, const char* key, Use use) {
  if (starts == 0) return NVML_ERROR_UNINITIALIZED;
  std::optional<Line> line = line_of(handle);
  if (!line) return NVML_ERROR_INVALID_ARGUMENT;
  if (line->contains("error")) return static_cast<nvmlReturn_t>(number_of(*line, "error"));
  if (!line->contains(key)) return NVML_ERROR_NOT_SUPPORTED;
  if (const nvmlReturn_t status = failure(*line, key)) return status;
  return use(*line);
}

template <typename Number>
nvmlReturn_t get_number(const void* handle, const char* key, Number* number) {
  return with(handle, key, [&](Line& line) {
    *number = static_cast<Number>(std::stoull(line[key]));
    return NVML_SUCCESS;
  });
}

inline nvmlReturn_t copy(const std::string& text, char* buffer, unsigned size) {
  if (text.size() >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::memcpy(buffer, text.c_str(), text.size() + 1);
  return NVML_SUCCESS;
}

inline unsigned long long bytes(const std::string& mebibytes) {
  return std::strtoull(mebibytes.c_str(), nullptr, 10) << 20;
}

inline std::vector<Line> processes_on(const Line& device) {
  std::vector<Line> lines = read_machine();
  std::erase_if(lines, [&](const Line& line) {
    return !line.contains("pid") || line.at("on") != value_of(device, "uuid");
  });
  return lines;
}

}  // namespace stand_in
