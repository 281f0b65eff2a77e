// Everything that the server counts. docs/metrics.md lists the series. Safe from any thread.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/ids.h"
#include "telemetry/statistics.h"

namespace rateio::telemetry {

enum class Outcome {
  kOk,
  kInvalid,
  kFailed,
  kShed,
  kQueueFull,
  kTimeout,
  kCancelled,
  kUnavailable
};

// Each list is indexed by id.
struct Names {
  struct Model {
    std::string name;
    int64_t version = 1;
    std::optional<Duration> slo;
  };
  struct Device {
    std::string name;
    size_t lanes = 1;
  };

  std::vector<Model> models;
  std::vector<std::string> tenants;
  std::vector<Device> devices;
};

struct FinishedRequest {
  Outcome outcome = Outcome::kOk;
  Duration latency{};
  // The rest matter only with kOk.
  Duration queue{};
  Duration compute{};
  uint32_t rows = 0;
  // The run that answered it, and how many rows that had in all.
  RunId run{};
  uint32_t run_rows = 0;
};

class Metrics {
 public:
  explicit Metrics(Names names);
  ~Metrics();

  // A request has begun; finish() must follow.
  void begin(ModelId model, TenantId tenant);
  void finish(ModelId model, TenantId tenant, const FinishedRequest& request);

  void charge(ModelId model, TenantId tenant, DeviceId device, Duration device_time);
  void add_busy_time(DeviceId device, Duration time);
  void set_ready(ModelId model, uint32_t max_batch);
  void count_unauthenticated();

  Statistics statistics(ModelId model, TenantId tenant) const;

  // Prometheus's text format.
  std::string scrape() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
