#pragma once

#include "replay/workload.h"

namespace rateio::bench {

// The part of the requests that the server's own scheduler answers within the SLO. It is told
// nothing of the curve, and learns it from the runs that it orders.
double on_time_through_pool(const Workload& workload, uint32_t max_batch);

}  // namespace rateio::bench
