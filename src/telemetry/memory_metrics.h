// The series about memory and loading. docs/metrics.md lists them. Safe from any thread.
#pragma once

#include "telemetry/metrics.h"

namespace rateio::telemetry {

// Each list is indexed by id.
struct MemoryUse {
  struct Device {
    Bytes budget;
    Bytes weights;
    Bytes loading;
    Bytes working;
    Bytes others;
  };

  std::vector<Device> devices;
  std::vector<Bytes> tenants;
  Bytes parked;
  std::vector<bool> is_ready;
};

// Ids with the same name and version, as sandboxes make them, add up in one series.
class MemoryMetrics {
 public:
  // It must outlive the last rename() and scrape() of `metrics`.
  MemoryMetrics(Metrics& metrics, Names names);
  ~MemoryMetrics();

  void rename(Names names);

  void count_load(ModelId model, DeviceId device, const char* from, Duration took, Bytes weights,
                  uint32_t max_batch);
  void count_unload(ModelId model, DeviceId device, const char* reason);
  void count_failure(ModelId model);
  void count_out_of_memory(ModelId model);
  // Of a tenant's sandbox, or of a model's own worker.
  void count_restart(TenantId tenant);
  void count_restart(ModelId model);
  // Call it before a scrape.
  void update(const MemoryUse& use);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
