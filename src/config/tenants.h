// The `tenants` section, and keys wherever they appear. No error repeats a key.
#pragma once

#include <span>
#include <vector>

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// Reads the variables and files that hold their keys. Behind a gateway a tenant needs none.
Result<std::vector<Tenant>> read_tenants(const Setting& section, bool has_gateway);

// A list of the operator's own keys, of which no tenant may have one.
Result<std::vector<Sha256>> read_operator_keys(const Setting& list,
                                               std::span<const Tenant> tenants);

}  // namespace rateio::config
