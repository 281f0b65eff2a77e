#pragma once

#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "pool/actions.h"
#include "pool/backlog.h"
#include "pool/demand.h"
#include "pool/devices.h"
#include "pool/events.h"
#include "pool/patience.h"

namespace rateio::pool {

// The one scheduler for every model, tenant and device. It is pure: the same events at the same
// times give the same actions. Not thread-safe, and `now` must never go back.
// docs/scheduling.md explains its rules.
class Pool {
 public:
  // Starts no run, so that events which come together can be handled together and share one.
  void handle(Event event, Time now);

  // Returns what to do. Call it after handle(), and when time reaches next_wake().
  std::vector<Action> decide(Time now);

  // Later than the last decide(); kNever when only an event can change anything.
  Time next_wake() const { return next_wake_; }

 private:
  struct Model {
    ModelSettings settings;
    Patience patience;
    // When a step is next let through to check an estimate that says it cannot be on time.
    Time next_trial;
  };

  struct Request {
    // What each of its steps inherits.
    Waiting terms;
    // Waiting, paused or running.
    uint32_t open_steps = 1;
    bool paused = false;
    std::vector<Step> held_back;
    Duration device_time{};
  };

  struct Run {
    DeviceId device{};
    std::vector<LaneId> lanes;
    std::vector<Waiting> steps;
    Time started;
    bool cancelled = false;
  };

  // pool.cc: the life of a request.
  void on(Configured event, Time now);
  void on(const Arrived& event, Time now);
  void on(const RunFinished& event, Time now);
  void on(Resumed event, Time now);
  void on(Cancelled event, Time now);
  void on(Loaded event, Time now);
  void on(DeviceLost event, Time now);
  void learn(const Run& run, uint32_t rows, Time now);
  void advance(RequestId id, const StepResult& result);
  void enqueue(RequestId id, const Step& step);
  void answer(RequestId id, Outcome outcome);
  void cancel_unwanted_runs();

  // admission.cc: who is refused.
  std::optional<Outcome> refusal(const Waiting& newcomer, Time now) const;
  bool is_overloaded(ModelId model, Time now) const;
  bool can_spare_a_step(ModelId model, size_t waiting) const;
  bool is_due_a_trial(const Step& step, Duration allowed, Time now);
  bool times_out_early(const Waiting& head, Time now);
  void triage(Time now);
  Duration cost_of(const Step& step) const;
  Duration backlog_time(ModelId model) const;

  // dispatch.cc: who runs.
  bool dispatch(DeviceId device, Time now);
  const Waiting* choose(DeviceId device, Time now) const;
  bool has_its_turn(const Waiting& background, const Waiting& urgent, DeviceId device,
                    Time now) const;
  Time lane_needed_by(const Waiting& head, DeviceId device, Time now) const;
  std::optional<Time> wait_for_more(std::span<const Waiting* const> batch, const Copy& copy,
                                    Time now);
  void start(std::span<const Waiting* const> batch, const Copy& copy, Time now);

  std::vector<Model> models_;
  Bytes max_queued_;
  Devices devices_;
  Backlog backlog_;
  Demand demand_;

  // Those that have arrived and have no Answer yet.
  std::unordered_map<RequestId, Request> requests_;
  std::set<std::pair<Time, RequestId>> expiries_;
  std::map<RunId, Run> runs_;
  uint64_t next_run_ = 0;
  // A request has ended with steps still open, so some run may have nobody left.
  bool runs_may_be_unwanted_ = false;
  // Since when the background has not been empty, and when its last run began and for how long.
  Time background_since_ = kNever;
  Time background_started_;
  Duration background_took_{};

  std::vector<Action> actions_;
  Time next_wake_ = kNever;
};

}  // namespace rateio::pool
