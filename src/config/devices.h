// The `devices` section. Whether this machine has those devices is found out later.
#pragma once

#include <vector>

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

inline constexpr size_t kMostDevices = 256;

Result<std::vector<Device>> read_devices(const Setting& section);

}  // namespace rateio::config
