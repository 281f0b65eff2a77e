// The keys that a simulation's config shares with that of the scheduler on Kubernetes.
#pragma once

#include "cluster/scheduler.h"
#include "config/setting.h"

namespace rateio::plan {

// From isolation, min_run and patience.
Result<cluster::Rules> read_rules(const config::Section& keys);

// Zero is a time like any other here.
Result<Duration> read_time(const config::Setting& setting);

}  // namespace rateio::plan
