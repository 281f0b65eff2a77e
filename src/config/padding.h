// A model's `pad` section.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// Checks its form. Names, axes and values meet the model's own only once it is loaded.
Result<Padding> read_padding(const Setting& section);

}  // namespace rateio::config
