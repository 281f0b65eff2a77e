#include "engine/devices.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/onnx/session.h"
#include "base/log.h"
#include "base/text.h"
#include "device/cpu/cores.h"
#include "device/cuda/cards.h"
#include "engine/fraction.h"

namespace rateio::engine {
namespace {

using device::Device;

Result<std::vector<device::Card>> usable_cards() {
  if (backend::onnx::has_cuda()) return device::list_cards();
  return fail(Code::kUnavailable,
              "this build has no CUDA support (./run build --cuda makes one that has)");
}

Result<Device> open_own_part(std::string name, std::string_view id,
                             std::span<const device::Card> cards) {
  Device device = RATEIO_TRY(device::open_card(std::move(name), id, cards));
  const Bytes own =
      RATEIO_TRY(memory_within(FractionLimits::of_this_process(), cards[*device.cuda_index]));
  if (own < device.total_memory) device.description += ", of which it may use " + to_string(own);
  device.total_memory = own;
  return device;
}

Result<std::vector<Device>> default_devices() {
  const auto cards = usable_cards();
  if (!cards || cards->empty()) {
    // Say so only to someone who may have expected a card to be used.
    std::error_code ignored;
    if (!FractionLimits::of_this_process().mib.empty() ||
        (!cards &&
         (backend::onnx::has_cuda() || std::filesystem::exists("/dev/nvidiactl", ignored)))) {
      log::warning("using the CPU: {}", cards ? "CUDA shows no card" : cards.error().message);
    }
    return std::vector{RATEIO_TRY(device::open_cpu("cpu0", {}))};
  }
  std::vector<Device> devices;
  for (const device::Card& card : *cards) {
    const std::string index = std::to_string(card.index);
    devices.push_back(RATEIO_TRY(open_own_part("gpu" + index, index, *cards)));
  }
  return devices;
}

Result<std::vector<Device>> configured_devices(const std::vector<config::Device>& configured) {
  std::vector<Device> devices;
  for (const config::Device& wanted : configured) {
    if (wanted.kind == config::Device::Kind::kCpu) {
      devices.push_back(RATEIO_TRY(device::open_cpu(wanted.name, wanted.cores)));
      continue;
    }
    const auto cards = usable_cards();
    if (!cards) {
      return fail(Code::kUnavailable, "device {} is a CUDA card, but {}", quote(wanted.name),
                  cards.error().message);
    }
    Device card = RATEIO_TRY(open_own_part(wanted.name, wanted.id, *cards));
    if (const auto twin = std::ranges::find(devices, card.cuda_index, &Device::cuda_index);
        twin != devices.end()) {
      return fail(Code::kInvalid, "devices {} and {} are the same card", quote(twin->name),
                  quote(card.name));
    }
    devices.push_back(std::move(card));
  }
  return devices;
}

// For what no model's footprint counts. On a card that is the CUDA context and its libraries'
// workspaces; on cores it is the server itself, for which `memory` already leaves room.
Bytes default_reserve(const Device& device, const config::Device& wanted, Bytes memory) {
  if (!device.cuda_index && wanted.memory) return {};
  const Bytes usual = device.cuda_index ? std::max(Bytes{memory.count / 20}, mebibytes(512))
                                        : std::max(Bytes{memory.count / 10}, mebibytes(256));
  return std::min(usual, Bytes{memory.count / 2});
}

// What the CPU devices, which all draw on the host's memory, ask of it together.
struct HostClaims {
  Bytes stated;
  uint64_t unstated = 0;
};

// A device's memory before its reserve.
Result<Bytes> memory_of(const Device& device, const config::Device& wanted, HostClaims host) {
  const Bytes total = device.total_memory;
  if (!wanted.memory) {
    if (device.cuda_index) return total;
    if (host.stated < total)
      return Bytes{(total - host.stated).count / std::max<uint64_t>(host.unstated, 1)};
    return fail(Code::kInvalid,
                "device {} has no memory: the other cpu devices take {} of the {} that this "
                "process may use; lower their \"memory\"",
                quote(device.name), to_string(host.stated), to_string(total));
  }
  const Bytes asked = device.cuda_index ? *wanted.memory : host.stated;
  if (asked <= total) return *wanted.memory;
  const double part = static_cast<double>(wanted.memory->count) / static_cast<double>(asked.count);
  const Bytes capped{static_cast<uint64_t>(part * static_cast<double>(total.count))};
  log::warning("device {} is given {} of memory{}, but there is only {}; it gets {}",
               quote(device.name), to_string(*wanted.memory),
               asked == *wanted.memory ? "" : " and all cpu devices " + to_string(asked),
               to_string(total), to_string(capped));
  return capped;
}

}  // namespace

Result<> set_budgets(std::span<Device> devices, std::span<const config::Device> configured) {
  HostClaims host;
  for (size_t i = 0; i < devices.size(); ++i) {
    if (devices[i].cuda_index) continue;
    host.stated = host.stated + configured[i].memory.value_or(Bytes{});
    if (!configured[i].memory) ++host.unstated;
  }
  for (size_t i = 0; i < devices.size(); ++i) {
    Device& device = devices[i];
    const Bytes memory = RATEIO_TRY(memory_of(device, configured[i], host));
    device.reserve = configured[i].reserve.value_or(default_reserve(device, configured[i], memory));
    if (device.reserve >= memory) {
      return fail(Code::kInvalid,
                  "device {} has {} of memory, and its reserve of {} leaves nothing for models; "
                  "lower the reserve",
                  quote(device.name), to_string(memory), to_string(device.reserve));
    }
    device.budget = memory - device.reserve;
  }
  return {};
}

Result<std::vector<Device>> open_devices(std::vector<config::Device> configured) {
  std::vector<Device> devices =
      RATEIO_TRY(configured.empty() ? default_devices() : configured_devices(configured));
  configured.resize(devices.size());
  RATEIO_TRY(set_budgets(devices, configured));
  return devices;
}

std::optional<std::string> why_quota_hurts_online_work(const config::Config& config,
                                                       const std::vector<Device>& devices,
                                                       std::optional<double> quota,
                                                       size_t allowed_cores) {
  const auto is_lower = [](const auto& owner) { return owner.highest_class != Class::kOnline; };
  const bool has_lower =
      std::ranges::any_of(config.tenants, is_lower) || std::ranges::any_of(config.models, is_lower);
  std::set<int> pinned;
  bool roams = false;
  for (const Device& device : devices) {
    if (device.cuda_index) continue;
    for (const Device::Lane& lane : device.lanes) {
      if (lane.core) pinned.insert(*lane.core);
      roams = roams || !lane.core;
    }
  }
  const size_t cores = roams ? allowed_cores : pinned.size();
  if (!has_lower || !quota || *quota >= static_cast<double>(cores)) return std::nullopt;
  return fmt::format(
      "the cgroup's CPU quota is {:g} cores, but lanes may run on {}, so batch and experiment work "
      "can use it up and get online work throttled; {}list at most {:g} under a cpu device's "
      "\"cores\"",
      *quota, cores, *quota < 1 ? "raise the quota to a whole core, and " : "",
      std::max(1.0, std::floor(*quota)));
}

}  // namespace rateio::engine
