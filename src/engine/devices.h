#pragma once

#include <vector>

#include "config/config.h"
#include "device/device.h"

namespace rateio::engine {

// Finds the configured devices on this machine; with none configured, every card, or else the CPU.
Result<std::vector<device::Device>> open_devices(const std::vector<config::Device>& configured);

}  // namespace rateio::engine
