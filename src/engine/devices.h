#pragma once

#include <span>
#include <vector>

#include "config/config.h"
#include "device/device.h"

namespace rateio::engine {

// Finds the configured devices on this machine; with none configured, every card, or else the CPU.
Result<std::vector<device::Device>> open_devices(std::vector<config::Device> configured);

// Fills each device's budget and reserve from its total_memory and the entry of `configured` at the
// same index. CPU devices with no `memory` split what those with one leave of the host's.
Result<> set_budgets(std::span<device::Device> devices, std::span<const config::Device> configured);

// Idle-priority lanes yield a core but not a cgroup's quota: on other cores they use it up, and the
// kernel then stops online work too. A warning where that can happen, with `quota` in cores.
std::optional<std::string> why_quota_hurts_online_work(const config::Config& config,
                                                       const std::vector<device::Device>& devices,
                                                       std::optional<double> quota,
                                                       size_t allowed_cores);

}  // namespace rateio::engine
