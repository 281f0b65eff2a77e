// How a command is told where Prometheus is, and how to get in.
#pragma once

#include "cli/command.h"
#include "usage/prometheus/client.h"

namespace rateio::cli {

// --prometheus, and those that go with it.
std::vector<Option> prometheus_options();

// Requires --prometheus.
Result<usage::promql::Access> read_prometheus_access(const Given& given);

// The matchers of --match, joined by commas.
Result<std::string> read_matchers(const Given& given);

}  // namespace rateio::cli
