// The `tracing` section.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

struct Tracing {
  // Where spans are posted. It holds no password or query, so it may be logged.
  std::string url;
  // By lower-case name. Never log a value.
  std::map<std::string, std::string> headers;
  std::string service = "rateio";
  // The part of the requests with no parent that are traced.
  double sample = 0.01;
  // How many of one tenant's requests are traced because their parent is sampled.
  uint32_t parents_per_second = 100;

  bool operator==(const Tracing&) const = default;
};

Result<Tracing> read_tracing(const Setting& section);

}  // namespace rateio::config
