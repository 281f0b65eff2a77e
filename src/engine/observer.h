// What the engine tells those who bill, judge, trace or show its work.
#pragma once

#include "engine/catalog.h"
#include "engine/job.h"
#include "pool/actions.h"
#include "telemetry/token_metrics.h"

namespace rateio::engine {

// The end of a request that named a model, however it ended.
struct Ending {
  TenantId tenant{};
  ModelId model{};
  Time arrived;
  telemetry::FinishedRequest request;
  // Absent where it counts neither way.
  std::optional<bool> met_slo;
  // Null unless it failed or was refused.
  const Error* error = nullptr;
  // Null, like all below it, where the request was refused before it became one.
  const Job* job = nullptr;
  Class served_as = Class::kOnline;
  // Its bill, and how long it waited for a load.
  Duration device_time{};
  Duration load{};
  // Of its last run, and when its first began. Absent where it had none.
  std::optional<DeviceId> device;
  std::optional<Time> first_run;
  language::Usage usage;
  // As in Job, and set for a refusal too.
  std::string_view traceparent;
  std::string_view tracestate;
  // For an upstream model: as in UpstreamCharge if it was sent, and as in Forward.
  std::string_view upstream;
  std::string_view operation;
};

// An upstream's time, which is an estimate, or tokens that it has reported.
struct UpstreamCharge {
  TenantId tenant{};
  ModelId model{};
  // Its name as a device in the ledger, which is valid for as long as the engine lives.
  std::string_view upstream;
  Duration time{};
  language::Usage usage;
};

// Comes before the endings of the run's requests.
struct RunEnding {
  const pool::StartRun& run;
  Time started;
  Duration took{};
  Duration device_time{};
  bool has_failed = false;
};

// Every call is made with the engine's lock held, on the path of requests. So it must be brief,
// and must neither block nor call the engine. What it is given is valid only within the call.
class Observer {
 public:
  virtual ~Observer() = default;

  // Comes first, and again before any new id is used. Ids keep their meaning.
  virtual void on_catalog(const std::shared_ptr<const Catalog>& /*catalog*/) {}
  virtual void on_ending(const Ending& /*ending*/) {}
  // One of a flow's calls, as if it had been a request to its model. The flow's own ending follows.
  virtual void on_call(const Ending& /*ending*/) {}
  virtual void on_run(const RunEnding& /*run*/) {}
  virtual void on_charge(const pool::Charge& /*charge*/) {}
  virtual void on_upstream_charge(const UpstreamCharge& /*charge*/) {}
  virtual void on_waited(const pool::Waited& /*waited*/) {}
  virtual void on_tokens(const Job& /*job*/, DeviceId /*device*/,
                         const telemetry::TokenCount& /*count*/) {}
};

// Who holds the devices' memory at one moment.
struct Occupancy {
  struct Weights {
    DeviceId device{};
    // The entries that may run on them. Empty while they first load.
    std::vector<ModelId> models;
    // Whose quota they count against: the latest tenant to use them. None for some that are pinned
    // or were preloaded.
    std::optional<TenantId> holder;
    // With a language model's whole KV cache, which is `cache`.
    Bytes bytes;
    Bytes cache;
  };

  struct Device {
    // The budget, or less where other processes leave less.
    Bytes limit;
    Bytes loading;
    Bytes working;
    Bytes others;
    bool is_lost = false;
  };

  // One that is under way, and the tenant of its first request that still waits for it.
  struct Run {
    RunId id{};
    DeviceId device{};
    size_t lanes = 1;
    TenantId tenant{};
  };

  std::shared_ptr<const Catalog> catalog;
  std::vector<Device> devices;
  std::vector<Weights> weights;
  std::vector<telemetry::CacheUse> caches;
  std::vector<Run> runs;
};

}  // namespace rateio::engine
