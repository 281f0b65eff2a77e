// Everything that the server counts. docs/metrics.md lists the series. Safe from any thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/ids.h"
#include "base/work_class.h"
#include "telemetry/statistics.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace rateio::telemetry {

enum class Outcome {
  kOk,
  kInvalid,
  kFailed,
  kShed,
  kQueueFull,
  kOverQuota,
  kTimeout,
  kCancelled,
  kUnavailable
};

// Why a request missed its SLO.
enum class Cause { kOwnLoad, kNeighbour, kColdLoad, kSlowRun, kError };

// As in the metrics' labels.
std::string_view to_string(Outcome outcome);
std::string_view to_string(Cause cause);

// Each list is indexed by id.
struct Names {
  struct Model {
    std::string name;
    int64_t version = 1;
    std::optional<Duration> slo;
    // It has left the config, or has yet to enter it.
    bool is_retired = false;
    // Only the former.
    bool has_left = false;
  };
  struct Tenant {
    std::string name;
    bool has_left = false;
  };
  struct Device {
    std::string name;
    size_t lanes = 1;
  };

  std::vector<Model> models;
  std::vector<Tenant> tenants;
  std::vector<Device> devices;
};

struct FinishedRequest {
  Outcome outcome = Outcome::kOk;
  Duration latency{};
  // False where it ran below its model's class.
  bool has_slo = true;
  Cause cause = Cause::kOwnLoad;
  // The rest matter only with kOk.
  Duration queue{};
  Duration compute{};
  uint32_t rows = 0;
  // The run that answered it, and how many rows that had in all.
  RunId run{};
  uint32_t run_rows = 0;
  // That was only the last of several runs.
  bool is_flow = false;
  // Once a language model's has had a token, that is what its SLO is on.
  std::optional<Duration> first_token;

  // Absent where it counts neither way.
  std::optional<bool> met(std::optional<Duration> slo) const;
};

struct Departed;

// The series of a model or a tenant that has left go some minutes later, at a reload or a scrape.
class Metrics {
 public:
  explicit Metrics(Names names);
  ~Metrics();

  // After a reload. Each list may only grow, and the devices stay.
  void rename(Names names, Time now);
  // For those who keep series in registry(). It is called within rename() and scrape(), one call at
  // a time, and must not call this.
  void on_departure(std::function<void(const Departed&)> forget);

  // A request has begun; finish() must follow.
  void begin(ModelId model, TenantId tenant);
  void finish(ModelId model, TenantId tenant, const FinishedRequest& request);
  // One of a flow's calls. It counts in its model's statistics, but is no request.
  void count_call(ModelId model, TenantId tenant, const FinishedRequest& call);

  void charge(ModelId model, TenantId tenant, DeviceId device, Class work_class,
              Duration device_time);
  void add_waiting(TenantId tenant, TenantId holder, Duration time);
  void add_busy_time(DeviceId device, Duration time);

  void count_overtaken(ModelId model);
  // `quota` is a constant, and outlives this.
  void count_over_quota(TenantId tenant, std::string_view quota);
  void count_unauthenticated();
  void count_reload(bool succeeded);

  // For the series of other subjects, which scrape() includes.
  prometheus::Registry& registry();

  Statistics statistics(ModelId model, TenantId tenant) const;

  // Prometheus's text format. `waiting` has the requests that have yet to run, for each model that
  // clients can ask for.
  std::string scrape(const std::map<ModelId, uint64_t>& waiting = {}, Time now = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
