// The keys that say how devices are shared: classes, the floor, quotas and lists of devices.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

Result<Class> read_class(const Setting& setting);

// By class.
Result<std::array<double, kClassCount>> read_floor(const Setting& setting);

Result<Quota> read_quota(const Setting& section);

// Never empty. Whether the devices exist is known only once they are open.
Result<std::vector<std::string>> read_device_names(const Setting& list);

}  // namespace rateio::config
