#pragma once

#include "plan/simulate/outcome.h"

namespace rateio::plan::simulate {

// From the first arrival to the last end, had no job waited.
Duration span_of(const Scenario& scenario);

// Runs the jobs at their times on an empty scheduler, until all have ended that can. A job that is
// evicted leaves after the grace period, queues anew and starts its work again. One that could not
// start on the empty cluster is dropped.
Result<Outcome> replay(const Scenario& scenario, cluster::Scheduler& scheduler, Progress& progress);

}  // namespace rateio::plan::simulate
