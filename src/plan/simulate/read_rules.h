// The tenants and rules of a simulation, from YAML.
#pragma once

#include "plan/simulate/scenario.h"

namespace rateio::plan::simulate {

struct Settings {
  std::vector<cluster::TenantSpec> tenants;
  cluster::Rules rules;
  std::optional<Duration> grace;
  bool has_isolation = false;
  std::vector<std::string> warnings;
};

// A quota may be a part of the cards of `fleet`.
Result<Settings> parse_settings(std::string_view text, const std::string& file,
                                const cluster::Fleet& fleet);

}  // namespace rateio::plan::simulate
