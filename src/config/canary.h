// A model's `canary` section.
#pragma once

#include "config/config.h"

namespace rateio::config {

struct Canary {
  bool operator==(const Canary&) const = default;
};

}  // namespace rateio::config
