// Runs a plan for the pool through the production scheduler.
#pragma once

#include <span>

#include "plan/sharing/servers.h"

namespace rateio::plan::sharing {

// So many of the problem's devices, with every model permitted on all.
serving::Deployment deployment_of(const Problem& problem, std::span<const Server> servers,
                                  uint32_t cards);

// `servers` has an entry for each of the deployment's models.
serving::Served simulate_pool(const serving::Deployment& deployment,
                              std::span<const Server> servers, const Window& window, uint64_t seed);

// By service, for the option as its rateio.yaml files have it: a server gets its share of a model's
// requests, and keeps one queue for all of its copies. Each service has its entry of `loads` times
// its rate. None where a model misses its SLO on cards that a queue links.
std::optional<std::vector<Score>> check_pool(const Problem& problem, const Option& option,
                                             std::span<const double> loads);

}  // namespace rateio::plan::sharing
