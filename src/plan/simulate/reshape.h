// Makes other clusters and other workloads out of those in the files.
#pragma once

#include "plan/simulate/scenario.h"

namespace rateio::plan::simulate {

// Places in a list of nodes. One may come several times, or not at all.
using NodeOrder = std::vector<uint32_t>;

// Nodes with this many cards, or as few more as whole nodes allow, in the same mix of types.
Result<NodeOrder> resized(std::span<const cluster::NodeSpec> nodes, size_t cards);
NodeOrder shuffled(size_t nodes, uint64_t seed);

// The second copy of "node" is "node~2".
std::vector<cluster::NodeSpec> nodes_in(std::span<const cluster::NodeSpec> nodes,
                                        const NodeOrder& order);
// A pod that may use a node may use its copies.
Scenario with_nodes(Scenario scenario, const NodeOrder& order);

// The jobs in a random order, with random copies added or random ones left out, until they ask for
// `load` times the fleet's cards and no more.
Result<Scenario> inflated(const Scenario& scenario, const cluster::Fleet& fleet, double load,
                          uint64_t seed);

// Tenants that are each guaranteed the same part of the cards.
std::vector<cluster::TenantSpec> equal_tenants(size_t count, cluster::Amount cards);
// Gives each job to a random tenant of those with none under them.
void deal_to_tenants(Scenario& scenario, uint64_t seed);

}  // namespace rateio::plan::simulate
