// Where the three listeners bind.
#pragma once

#include "config/config.h"
#include "config/load.h"
#include "config/setting.h"

namespace rateio::config {

// "HOST:PORT", "[::1]:PORT", or a port of 127.0.0.1.
Result<net::Address> parse_address(std::string_view text);

// The defaults, then the `listen` section unless it is null, then the flags.
Result<Listen> read_listen(const Setting* section, const Arguments& arguments);

}  // namespace rateio::config
