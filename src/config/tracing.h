// The `tracing` section.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

struct Tracing {
  bool operator==(const Tracing&) const = default;
};

Result<Tracing> read_tracing(const Setting& section);

}  // namespace rateio::config
