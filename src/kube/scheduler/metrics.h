// The scheduler's metrics, in Prometheus's text.
#pragma once

#include "kube/scheduler/planner.h"

namespace rateio::kube {

// `planner` is null unless this replica leads.
std::string write_metrics(Planner* planner, Time now);

}  // namespace rateio::kube
