#include "telemetry/replica_metrics.h"

#include "telemetry/families.h"

namespace rateio::telemetry {

ReplicaMetrics::ReplicaMetrics(prometheus::Registry& registry, const std::string& pool)
    : load_(FamilyMaker{registry}
                .gauge("rateio_scaling_load", "What online work asks of this replica; 1 is all")
                .Add({})) {
  if (pool.empty()) return;
  lane_seconds_ = &FamilyMaker{registry}
                       .counter("rateio_pool_lane_seconds_total",
                                "The device time that this replica has had to give")
                       .Add({{"pool", pool}});
}

void ReplicaMetrics::set_load(double load) { load_.Set(load); }

void ReplicaMetrics::add_lane_seconds(double seconds) {
  if (lane_seconds_ != nullptr) lane_seconds_->Increment(seconds);
}

}  // namespace rateio::telemetry
