// The `billing` section.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

struct Billing {
  std::string currency = "USD";
  std::string timezone = "UTC";
  bool operator==(const Billing&) const = default;
};

Result<Billing> read_billing(const Setting* section);

}  // namespace rateio::config
