#pragma once

#include "kube/scheduler/calls.h"

namespace rateio::kube {

// Blocks, and gives an outcome for each victim. It evicts none unless the disruption budgets have
// room for all, and stops at the first that is refused after all.
std::vector<Outcome> evict(Client& client, const Eviction& eviction, const std::stop_token& stop);

}  // namespace rateio::kube
