#pragma once

#include <string_view>

#include "base/error.h"
#include "cluster/topology.h"

namespace rateio::plan {

// Reads what `nvidia-smi topo -m` prints. An error is a predicate.
Result<cluster::Topology> parse_topology(std::string_view text);

}  // namespace rateio::plan
