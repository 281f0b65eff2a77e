#pragma once

#include <string>

namespace prometheus {
class Counter;
class Gauge;
class Registry;
}  // namespace prometheus

namespace rateio::telemetry {

// What a replica tells its autoscaler and the cluster's bill. The registry must outlive it.
class ReplicaMetrics {
 public:
  // With no `pool`, there is no series for the bill.
  ReplicaMetrics(prometheus::Registry& registry, const std::string& pool);

  void set_load(double load);
  void add_lane_seconds(double seconds);

 private:
  prometheus::Gauge& load_;
  prometheus::Counter* lane_seconds_ = nullptr;
};

}  // namespace rateio::telemetry
