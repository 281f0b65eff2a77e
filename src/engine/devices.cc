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

namespace rateio::engine {
namespace {

using device::Device;

Result<std::vector<device::Card>> usable_cards() {
  if (backend::onnx::has_cuda()) return device::list_cards();
  return fail(Code::kUnavailable,
              "this build has no CUDA support (./run build --cuda makes one that has)");
}

Result<std::vector<Device>> default_devices() {
  const auto cards = usable_cards();
  if (!cards || cards->empty()) {
    // Say so only to someone who may have expected a card to be used.
    std::error_code ignored;
    if (!cards &&
        (backend::onnx::has_cuda() || std::filesystem::exists("/dev/nvidiactl", ignored))) {
      log::warning("using the CPU: {}", cards.error().message);
    }
    return std::vector{RATEIO_TRY(device::open_cpu("cpu0", {}))};
  }
  std::vector<Device> devices;
  for (const device::Card& card : *cards) {
    const std::string index = std::to_string(card.index);
    devices.push_back(RATEIO_TRY(device::open_card("gpu" + index, index, *cards)));
  }
  return devices;
}

}  // namespace

Result<std::vector<Device>> open_devices(const std::vector<config::Device>& configured) {
  if (configured.empty()) return default_devices();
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
    Device card = RATEIO_TRY(device::open_card(wanted.name, wanted.id, *cards));
    if (const auto twin = std::ranges::find(devices, card.cuda_index, &Device::cuda_index);
        twin != devices.end()) {
      return fail(Code::kInvalid, "devices {} and {} are the same card", quote(twin->name),
                  quote(card.name));
    }
    devices.push_back(std::move(card));
  }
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
