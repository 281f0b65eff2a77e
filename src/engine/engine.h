#pragma once

#include <atomic>
#include <condition_variable>
#include <unordered_map>

#include "engine/catalog.h"
#include "engine/job.h"
#include "engine/local_worker.h"
#include "engine/permits.h"
#include "pool/pool.h"
#include "telemetry/metrics.h"

namespace rateio::engine {

// Tells the pool what happens, on the real clock, and carries out what it decides. It has no
// scheduling thread: whoever brings an event does that under one lock, which is never held across
// I/O or a run. Safe from any thread.
class Engine {
 public:
  // Starts loading every model. `on_loaded` is told, on the loader's thread, how many can be
  // served.
  Engine(config::Config config, const std::vector<device::Device>& devices, const Permits& permits,
         std::function<void(size_t)> on_loaded);
  ~Engine();

  std::shared_ptr<const Catalog> catalog() const { return catalog_; }
  telemetry::Metrics& metrics() { return metrics_; }

  // The first loads have ended, and at least one well.
  bool is_ready() const { return ready_; }

  // Refuses a tenant that has left too many replies unread.
  Result<> check_back_pressure(TenantId tenant) const;

  // Queues the job, whose stream will get exactly one answer. Call dispatch() soon after; jobs
  // that are submitted before the same call may share a run.
  RequestId submit(Job job);
  void dispatch();

  // Harmless once the request has its answer.
  void cancel(RequestId request);

  // Counts a request that was refused before it became a job.
  void count_refusal(ModelId model, TenantId tenant, const Error& error, Time arrived);

  // From now on, what would wait for a quota is refused instead.
  void drain();

  // Stops all work. No stream is written to after this returns, so call it when none is waiting.
  void stop();

 private:
  struct Pending {
    Job job;
    // Set by its run.
    Result<Reply> reply;
    RunId run{};
    uint32_t run_rows = 0;
  };

  struct Busy {
    uint32_t runs = 0;
    // What came before has been counted.
    Time since;
  };

  // What to do once the lock is released.
  struct Outbox {
    std::vector<Order> orders;
    std::vector<Pending> answered;
  };

  void on_report(LoadReport report);
  void on_report(RunReport report);
  void on_report(UnloadReport /*report*/) {}
  void on_report(const LossReport& /*report*/) {}
  pool::StepResult record(Pending& pending, RunReport& report, size_t member, size_t members);
  void keep_time();

  // Carries out the pool's decisions, and releases `lock`.
  void decide(std::unique_lock<std::mutex> lock);
  void carry_out(const pool::LoadModel& action, Outbox& outbox);
  void carry_out(pool::StartRun action, Outbox& outbox);
  static void carry_out(const pool::CancelRun& action, Outbox& outbox);
  void carry_out(const pool::YieldRun& action, Outbox& outbox);
  void carry_out(const pool::Waited& action, Outbox& outbox);
  void carry_out(const pool::Charge& action, Outbox& outbox);
  void carry_out(const pool::Answer& action, Outbox& outbox);
  void deliver(Pending pending);

  const std::shared_ptr<Catalog> catalog_;
  const std::vector<device::Device> devices_;
  telemetry::Metrics metrics_;
  // By tenant. Shared with receipts, which may outlive the engine.
  const std::shared_ptr<std::vector<std::atomic<uint64_t>>> unread_bytes_;

  // Owned by the loader's thread.
  const std::function<void(size_t)> on_loaded_;
  size_t models_served_ = 0;
  bool has_started_ = false;

  std::atomic<size_t> loads_left_ = 0;
  std::atomic<bool> ready_ = false;

  // Guards everything from here to `timer_`.
  std::mutex mutex_;
  pool::Pool pool_;
  std::unordered_map<RequestId, Pending> pending_;
  std::unordered_map<RunId, pool::StartRun> runs_;
  std::unordered_map<LaneId, Busy> busy_;
  Time decided_at_;
  uint64_t next_request_ = 0;
  Time alarm_ = kNever;
  bool stopped_ = false;
  std::condition_variable alarm_changed_;

  std::thread timer_;
  LocalWorker worker_;
};

}  // namespace rateio::engine
