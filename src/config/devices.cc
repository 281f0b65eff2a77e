#include "config/devices.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/billing.h"
#include "config/loading.h"
#include "config/names.h"

namespace rateio::config {
namespace {

constexpr int kHighestCore = 1023;  // What a cpu_set_t holds.

Result<std::vector<int>> read_cores(const Setting& list) {
  if (list.empty()) return list.refuse("is empty; list cores, or remove the key to use them all");
  std::vector<int> cores;
  for (const Setting& item : list.items()) {
    const std::string written = RATEIO_TRY(item.text());
    const std::string_view text = written;
    const size_t dash = text.find('-');
    const auto first = parse_digits(trim(text.substr(0, dash)));
    const auto last = text.contains('-') ? parse_digits(trim(text.substr(dash + 1))) : first;
    if (!first || !last || *first > *last || *last > kHighestCore) {
      return item.refuse(fmt::format("{} is not a core from 0 to {}; write a list such as [0, 4-7]",
                                     quote(text), kHighestCore));
    }
    for (auto core = static_cast<int>(*first); core <= *last; ++core) {
      if (std::ranges::contains(cores, core)) {
        return item.refuse(fmt::format("core {} is listed twice", core));
      }
      cores.push_back(core);
    }
  }
  return cores;
}

Result<std::string> read_card(const Setting& setting) {
  const std::string id = RATEIO_TRY(setting.text());
  if (const auto index = parse_digits(id); index && *index < 1024) return std::to_string(*index);
  const std::string small = lower(id);
  if (id.size() > 4 && small.find_first_not_of("0123456789abcdef-", 4) == std::string::npos) {
    if (small.starts_with("gpu-")) return "GPU" + small.substr(3);
    if (small.starts_with("mig-")) return "MIG" + small.substr(3);
  }
  return setting.refuse(fmt::format(
      "{} is neither a card's index nor a GPU- or MIG- UUID as \"nvidia-smi -L\" prints it",
      quote(id)));
}

Result<> read_memory(const Section& keys, Device& device) {
  if (const Setting* memory = keys["memory"]) {
    device.memory = RATEIO_TRY(memory->size_limit(kMemoryBound));
  }
  const Setting* reserve = keys["reserve"];
  if (reserve == nullptr) return {};
  device.reserve = RATEIO_TRY(reserve->size());
  if (device.reserve != Bytes{}) RATEIO_TRY(reserve->size_limit(kMemoryBound));
  if (!device.memory || device.reserve < device.memory) return {};
  return reserve->refuse(fmt::format("{} leaves nothing of the device's {} of memory",
                                     to_string(*device.reserve), to_string(*device.memory)));
}

Result<Device> read_device(const Setting& entry) {
  const Section keys =
      RATEIO_TRY(entry.section({"kind", "cores", "id", "memory", "reserve", "price_per_hour"}));
  const Setting* kind = keys["kind"];
  if (!kind) return entry.refuse(R"(needs "kind: cpu" or "kind: cuda")");
  // By spelling alone the nearest would be "cpu".
  if (equal_ignoring_case(kind->node().text, "gpu")) {
    return kind->refuse(R"("gpu" is not one of cpu, cuda; did you mean "cuda"?)");
  }
  const bool cpu = RATEIO_TRY(kind->choice({"cpu", "cuda"})) == "cpu";
  Device device{.name = entry.key(), .kind = cpu ? Device::Kind::kCpu : Device::Kind::kCuda};
  if (const Setting* cores = keys["cores"]) {
    if (!cpu) return cores->refuse("only a cpu device has cores");
    device.cores = RATEIO_TRY(read_cores(*cores));
  }
  if (const Setting* id = keys["id"]) {
    if (cpu) return id->refuse("only a cuda device has an id; a cpu device has cores");
    device.id = RATEIO_TRY(read_card(*id));
  }
  RATEIO_TRY(read_memory(keys, device));
  if (const Setting* price = keys["price_per_hour"]) {
    device.price_per_hour = RATEIO_TRY(read_money(*price, kHighestPrice));
  }
  return device;
}

Result<> check_apart(const Device& device, const Device& other) {
  if (device.kind != other.kind) return {};
  if (device.kind == Device::Kind::kCuda) {
    if (device.id != other.id) return {};
    return fail(Code::kInvalid, "card {} already belongs to device {}; give each its own id",
                device.id, quote(other.name));
  }
  if (device.cores.empty() || other.cores.empty()) {
    return fail(Code::kInvalid, "shares cores with device {}; list the cores of both",
                quote(other.name));
  }
  const auto shared = std::ranges::find_first_of(device.cores, other.cores);
  if (shared == device.cores.end()) return {};
  return fail(Code::kInvalid, "core {} already belongs to device {}", *shared, quote(other.name));
}

}  // namespace

Result<std::vector<Device>> read_devices(const Setting& section) {
  const std::vector<Setting> entries = RATEIO_TRY(section.named());
  if (entries.empty()) {
    return section.refuse(
        "is empty; add a device, or remove the key for every card or else the CPU");
  }
  if (entries.size() > kMostDevices) {
    return section.refuse(fmt::format("has more than the limit of {} devices", kMostDevices));
  }
  std::vector<Device> devices;
  for (const Setting& entry : entries) {
    Device device = RATEIO_TRY(read_device(entry));
    for (const Device& other : devices) RATEIO_TRY(entry.locate(check_apart(device, other)));
    devices.push_back(std::move(device));
  }
  return devices;
}

}  // namespace rateio::config
