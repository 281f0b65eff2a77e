// Where the three listeners bind.
#pragma once

#include "config/config.h"
#include "config/load.h"
#include "config/setting.h"

namespace rateio::config {

// The defaults, then the `listen` section unless it is null, then the flags.
Result<Listen> read_listen(const Setting* section, const Arguments& arguments);

}  // namespace rateio::config
