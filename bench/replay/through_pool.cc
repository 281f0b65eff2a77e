#include "replay/through_pool.h"

#include "plan/serving/pool_simulation.h"

namespace rateio::bench {

double on_time_through_pool(const Workload& workload, uint32_t max_batch) {
  const plan::serving::Deployment card{
      .devices = {{}},
      .models = {{.timing = {workload.curve}, .slo = workload.slo, .max_batch = max_batch}}};
  const plan::serving::Requests requests{workload.arrivals, workload.warm_up};
  return simulate_pool(card, {&requests, 1}).models.front().attainment();
}

}  // namespace rateio::bench
