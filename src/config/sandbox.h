#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// Reads the top-level `sandbox` section.
Result<Sandboxes> read_sandboxes(const Setting& section);

}  // namespace rateio::config
