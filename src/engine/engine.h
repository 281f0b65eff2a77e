#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <unordered_map>

#include "base/log.h"
#include "engine/catalog.h"
#include "engine/dialogue.h"
#include "engine/errands.h"
#include "engine/job.h"
#include "engine/observer.h"
#include "engine/outlet.h"
#include "engine/upstream/forwarder.h"
#include "engine/workers.h"
#include "pool/pool.h"
#include "telemetry/memory_metrics.h"
#include "usage/audit.h"

namespace rateio::engine {

namespace upstream {
class Books;
}  // namespace upstream

// Tells the pool what happens, on the real clock, and carries out what it decides. It has no
// scheduling thread: whoever brings an event does that under one lock, which is never held across
// I/O or a run. Safe from any thread.
class Engine {
 public:
  // Counts model versions.
  struct Census {
    size_t models = 0;
    // Loaded, or not known to be faulty.
    size_t servable = 0;
  };

  // `config` has been through split_by_sandbox().
  Engine(config::Config config, const std::vector<device::Device>& devices, const Permits& permits,
         const Workers::Factory& make_worker = {});
  ~Engine();

  // Before start(). The observer must outlive stop().
  void observe(Observer& observer);

  // Starts to load the models that are not left to demand, and calls `on_started` when that has
  // ended: on any thread, perhaps before it returns.
  void start(std::function<void(Census)> on_started);

  std::shared_ptr<const Catalog> catalog() const { return published_; }
  const std::vector<device::Device>& devices() const { return devices_; }
  telemetry::Metrics& metrics() { return metrics_; }
  usage::AuditLog& audit() { return audit_; }
  // Takes the requests to upstream models, which submit() does not.
  Forwarder& forwarder() { return forwarder_; }

  // Replaces the config with one that has all of its ids. engine/reload.h is the way to do so.
  // Worker processes are confined by the edition that is `coming`, if one is.
  void install(Edition edition, const Edition* coming = nullptr);
  // Call it when a rollout has found a winner, or has lost one.
  void follow_splits();
  // Some request for a retired model has yet to have a run.
  bool has_retired_work();
  // By model, as last loaded.
  std::vector<pool::Footprint> footprints();
  Occupancy occupancy();

  // Prometheus's text format.
  std::string scrape();

  // The first loads have ended, and some model may be served.
  bool is_ready() const { return ready_; }

  // Queues the job, whose stream will get exactly one answer. Call dispatch() soon after; jobs
  // that are submitted before the same call may share a run.
  RequestId submit(Job job);
  void dispatch();

  // Harmless once the request has its answer.
  void cancel(RequestId request);

  // Counts a request that was refused before it became a job.
  void count_refusal(ModelId model, TenantId tenant, const Error& error, Time arrived,
                     std::string_view traceparent = {}, std::string_view tracestate = {});

  // What a card says that all processes together are using.
  void note_memory_used(DeviceId device, Bytes used);
  // Its runs are started again elsewhere, or fail where there is nowhere else.
  void lose_device(DeviceId device, const std::string& reason);
  // The rows that the device has answered.
  uint64_t inferences_on(DeviceId device) const { return inferences_[index_of(device)]; }

  // From now on, what would wait for a quota is refused instead.
  void drain();

  // Stops all work. No stream is written to after this returns, so call it when none is waiting.
  void stop();

 private:
  friend class upstream::Books;

  // What a request to a language model has beside its job.
  struct Speech {
    Dialogue dialogue;
    std::shared_ptr<Outlet> outlet;
    Duration compute{};
    std::optional<RunId> last_run;
    // What the metrics have been told.
    language::Usage counted;
  };

  // What a flow has beside its job.
  struct Course;

  struct Pending {
    Job job;
    // Set by its run.
    Result<Reply> reply;
    RunId run{};
    uint32_t run_rows = 0;
    std::optional<DeviceId> device;
    std::optional<Time> first_run;
    std::unique_ptr<Speech> speech;
    std::shared_ptr<Course> course;
  };

  struct Busy {
    uint32_t runs = 0;
    // What came before has been counted.
    Time since;
  };

  struct Model {
    // As last inspected.
    ModelFiles files;
    std::vector<backend::llama::Layout> layouts;
    pool::Footprint footprint;
    uint32_t copies = 0;
    std::string last_failure;
  };

  // What to do once the lock is released.
  struct Outbox {
    std::vector<std::pair<Workers::Sandbox, Order>> orders;
    std::vector<Pending> answered;
    std::vector<std::shared_ptr<Outlet>> outlets;
    std::vector<pool::InspectModel> inspections;
    std::vector<std::pair<log::Level, std::string>> lines;
    bool has_started = false;
  };

  void tell(pool::Event event);
  std::optional<pool::Step> complete(Pending& pending);
  void on_report(Workers::Sandbox from, RunReport report);
  pool::StepResult record(Pending& pending, RunReport& report, size_t member, size_t members);
  void keep_time();

  // Carries out the pool's decisions, and releases `lock`.
  void decide(std::unique_lock<std::mutex> lock, Outbox outbox);
  void decide(std::unique_lock<std::mutex> lock) { decide(std::move(lock), {}); }
  void carry_out(pool::StartRun action, Outbox& outbox);
  void carry_out(const pool::CancelRun& action, Outbox& outbox);
  void carry_out(const pool::YieldRun& action, Outbox& outbox);
  void carry_out(const pool::Waited& action, Outbox& outbox);
  void carry_out(const pool::Charge& action, Outbox& outbox);
  void carry_out(const pool::Answer& action, Outbox& outbox);
  void count(const Ending& ending);
  void deliver(TenantId tenant, ReplyStream& stream, Result<Reply> element) const;

  // engine_config.cc
  void configure_pool();

  // engine_flow.cc
  void begin_flow(Pending& pending, pool::Arrived& arrived);
  void wake_flows(ModelId described);
  pool::StepResult go_on(Pending& pending, std::optional<uint32_t> ended);
  Result<std::vector<pool::Step>> take_turn(Pending& pending, std::optional<uint32_t> ended);
  static Pending& call_of(Pending& pending, uint32_t tag);
  pool::StepResult record_call(Pending& pending, const pool::StartRun& run, RunReport& report,
                               size_t member);
  void count_call(const Pending& call, telemetry::Outcome outcome, Duration device_time);
  void end_flow(Pending& pending, const pool::Answer& answer);
  bool calls_retired(const Pending& pending) const;

  // engine_language.cc
  void write_script(pool::StartRun& action, RunOrder& order);
  pool::StepResult follow(Pending& pending, const pool::StartRun& run, RunReport& report,
                          size_t member, Outbox& outbox);
  std::vector<telemetry::CacheUse> cache_use() const;

  // engine_loads.cc
  static void carry_out(const pool::InspectModel& action, Outbox& outbox);
  void carry_out(const pool::LoadModel& action, Outbox& outbox);
  void carry_out(const pool::LoadTimedOut& action, Outbox& outbox);
  void carry_out(const pool::NeverFits& action, Outbox& outbox);
  void carry_out(const pool::Withdrawn& action, Outbox& outbox);
  void carry_out(const pool::UnloadModel& action, Outbox& outbox);
  void carry_out(pool::Preloaded action, Outbox& outbox);
  void inspect(pool::InspectModel action);
  void on_inspected(ModelId id, Result<Inspection> inspection);
  void on_report(Workers::Sandbox from, LoadReport report);
  void on_report(Workers::Sandbox from, UnloadReport report);
  void on_report(Workers::Sandbox from, const LossReport& report);
  void follow_processes(const pool::StartRun& run, const RunReport& report, Outbox& outbox);
  void note_loaded(const LoadReport& report, ServedModel served, Outbox& outbox);
  void note_failure(ModelId id, std::optional<DeviceId> device, const std::string& reason,
                    Outbox& outbox);
  std::string name_in_log(ModelId id) const;
  void announce_start();

  std::atomic<std::shared_ptr<const Catalog>> published_;
  const std::vector<device::Device> devices_;
  std::vector<DeviceId> lane_devices_;
  telemetry::Metrics metrics_;
  telemetry::MemoryMetrics memory_metrics_;
  telemetry::TokenMetrics token_metrics_;
  usage::AuditLog audit_;

  std::function<void(Census)> on_started_;
  std::atomic<bool> ready_ = false;
  std::vector<std::atomic<uint64_t>> inferences_;  // By device.

  // Guards everything from here to `timer_`.
  std::mutex mutex_;
  std::shared_ptr<const Catalog> catalog_;
  std::vector<Observer*> observers_;
  pool::Pool pool_;
  std::vector<Model> models_;
  // Loads that have timed out and are yet to be reported.
  std::set<std::pair<ModelId, DeviceId>> timed_out_;
  std::vector<bool> is_lost_;  // By device.
  std::unordered_map<RequestId, Pending> pending_;
  // Copies of flows' calls, to be submitted once the lock is released.
  std::vector<Job> shadows_;
  std::unordered_map<RunId, pool::StartRun> runs_;
  std::unordered_map<LaneId, Busy> busy_;
  Time decided_at_;
  uint64_t next_request_ = 0;
  Time alarm_ = kNever;
  bool stopped_ = false;
  std::condition_variable alarm_changed_;

  std::thread timer_;
  std::stop_source stopping_;
  // The pool limits how many there are at once.
  Errands inspections_{[] {}, [](bool /*is_busy*/) {}};
  Workers workers_;
  Forwarder forwarder_{*this};
};

}  // namespace rateio::engine
