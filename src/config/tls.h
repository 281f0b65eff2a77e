// The `tls` section.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

struct Tls {
  bool operator==(const Tls&) const = default;
};

Result<Tls> read_tls(const Setting& section);

}  // namespace rateio::config
