#pragma once

#include <vector>

#include "config/config.h"
#include "device/device.h"

namespace rateio::engine {

// Finds the configured devices on this machine; with none configured, every card, or else the CPU.
Result<std::vector<device::Device>> open_devices(const std::vector<config::Device>& configured);

// Idle-priority lanes yield a core but not a cgroup's quota: on other cores they use it up, and the
// kernel then stops online work too. A warning where that can happen, with `quota` in cores.
std::optional<std::string> why_quota_hurts_online_work(const config::Config& config,
                                                       const std::vector<device::Device>& devices,
                                                       std::optional<double> quota,
                                                       size_t allowed_cores);

}  // namespace rateio::engine
