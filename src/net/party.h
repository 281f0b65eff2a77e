#pragma once

#include <cstdint>

namespace rateio::net {

// Whose connections, memory and work are counted together. Any other value is the handler's to
// give, and in `rateio serve` is a tenant's id.
enum class Party : uint32_t {
  // Everyone, to a handler that tells nobody apart.
  kFirst = 0,
  // Has the key of an administrator, a scraper or a gateway, but is no tenant.
  kOperator = UINT32_MAX - 1,
  // Has shown no valid key.
  kStranger = UINT32_MAX,
};

}  // namespace rateio::net
