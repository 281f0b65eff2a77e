#pragma once

#include <algorithm>

#include "base/work_class.h"

namespace rateio::pool {

// The class that a request runs in: the lowest of the one that it asks for and the highest that its
// tenant and its model allow. Those two may be the config's, or the pool's or the gateway's terms.
Class served_class(Class asked, const auto& tenant, const auto& model) {
  return std::max({asked, tenant.highest_class, model.highest_class});
}

}  // namespace rateio::pool
