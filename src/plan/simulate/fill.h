#pragma once

#include "plan/simulate/outcome.h"

namespace rateio::plan::simulate {

// Offers the jobs in order to an empty scheduler that evicts nothing. None ends, and one that finds
// no place is dropped. With a goal, it then plans to defragment.
Result<Outcome> fill(const Scenario& scenario, cluster::Scheduler& scheduler,
                     std::optional<cluster::Goal> goal, Progress& progress);

}  // namespace rateio::plan::simulate
