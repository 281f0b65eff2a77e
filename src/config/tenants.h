// The `tenants` section, and keys wherever they appear. No error repeats a key.
#pragma once

#include <vector>

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// Reads the variables and files that hold their keys.
Result<std::vector<Tenant>> read_tenants(const Setting& section);

// Checks how a list of keys is written, without reading them.
Result<> check_key_list(const Setting& list);

}  // namespace rateio::config
