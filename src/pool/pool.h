#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "pool/actions.h"
#include "pool/chunking.h"
#include "pool/cold_steps.h"
#include "pool/in_flight.h"
#include "pool/opening.h"
#include "pool/patience.h"
#include "pool/queue.h"
#include "pool/quota.h"
#include "pool/residency.h"
#include "pool/sequences.h"

namespace rateio::pool {

// The one scheduler for every model, tenant and device. It is pure: the same events at the same
// times give the same actions. Not thread-safe, and `now` must never go back.
// docs/scheduling.md and docs/sharing.md explain its rules.
class Pool {
 public:
  // Starts no run, so that events which come together can be handled together and share one.
  void handle(Event event, Time now);

  // Returns what to do. Call it after handle(), and when time reaches next_wake().
  std::vector<Action> decide(Time now);

  // Later than the last decide(); kNever when only an event can change anything.
  Time next_wake() const { return next_wake_; }

  const Residency& residency() const { return residency_; }
  const Sequences& sequences() const { return sequences_; }
  // By tenant. Requests to upstream models use them too: see gateway/gateway.h.
  std::vector<Quota>& quotas() { return quotas_; }

 private:
  struct Model {
    Patience patience;
    // When a step is next let through to check an estimate that says it cannot be on time.
    Time next_trial;

    // The part of the time that it has been waiting while a device without it was free.
    Demand heat;
  };

  // The devices that a step may run on, and what is asked of them of late. All in lanes.
  struct Load {
    double lanes = 0;
    // By higher classes, by the step's class, and by its tenant in that class.
    double higher = 0;
    double same = 0;
    double own = 0;
    // What the tenant's share gives it.
    double entitled = 0;
    // The class's urgent steps, in lane time.
    Duration urgent_work{};

    bool is_beyond_capacity() const { return higher + same >= lanes; }
    // A tenant with more than this waiting is filling the SLO by itself.
    Duration modest_backlog(Duration slo) const { return scaled(slo, 0.75 * lanes); }
  };

  // What a run of feeds has beside its steps.
  struct Feeding {
    const Chunk& chunk;
    std::vector<Place> more_lanes;
    Duration takes{};
    Duration promised{};
  };

  // A card that is some model's further one takes turns between that and its own work.
  struct Wing {
    bool served_guest_last = false;
    // In this pass over the devices: it starts nothing of this class or below.
    std::optional<Class> kept_from;
  };

  // What keeps a device's searches short in a crowd.
  struct Search {
    // Until then, only the first few steps are asked whether they could overtake.
    Time hasty_until;
    // Where the search for a model that it lacks goes on from.
    ByClass<ModelId> wanted_from{};
  };

  enum class Progress { kNone, kMade, kWaitingForMore };

  // pool.cc: the life of a request.
  void pass_time(Time now);
  void on(Configured event);
  void on(const Arrived& event);
  void on(Resumed event);
  void on(Cancelled event);
  void on(Draining event);
  void enqueue(RequestId id, const Step& step);
  void permit_if_stray(const Waiting& waiting);
  void add(Request& request, const Waiting& waiting);
  void advance(RequestId id, const StepResult& result);
  void answer(RequestId id, Outcome outcome, const Shortage& shortage = {},
              std::optional<ModelId> about = {});
  Waiting terms_of(const Arrived& event) const;
  void refuse(const Waiting& newcomer, const Refusal& refusal);
  void wake_by(Time time) { next_wake_ = std::min(next_wake_, std::max(time, now_ + Duration(1))); }
  const ModelSettings& settings(ModelId model) const { return settings_.models[index_of(model)]; }
  Queue& queue(Class work_class) { return queues_[index_of(work_class)]; }
  const Queue& queue(Class work_class) const { return queues_[index_of(work_class)]; }
  const Backlog& backlog(const Waiting& of) const {
    return queue(of.work_class).backlog(of.tenant);
  }

  // flows.cc: requests with steps on several models.
  void begin_flow(const Arrived& event);
  Waiting expect(const Waiting& terms, const Stop& stop, std::span<const Step> first) const;
  std::optional<Refusal> admit_flow(Request& request, std::vector<Waiting>& stops);
  void on(const Awaited& event);
  bool may_go_on(Request& request, const StepResult& result);
  void follow_itinerary(Request& request, Waiting& waiting);

  // runs.cc: the life of a run, and its bill.
  StartRun& start(Steps batch, const Opening& opening, const Choice& choice,
                  const Feeding* feeding = nullptr);
  Lane::Occupant release_lanes(RunId id, const Run& run);
  void bill(Run& run, const RunFinished& event, const Lane::Occupant& timing);
  void on(const RunFinished& event);
  void learn(const Run& run, const RunFinished& event, const Lane::Occupant& timing);
  void charge_overrun(const Lane::Occupant& timing);
  int64_t cores_of(const Run& run) const;
  void charge(const Run& run, TenantId tenant, Duration device_time);
  static void count_time(Request& request, const Run& run, const Lane::Occupant& timing);
  void cancel(RunId id, Run& run);
  void cancel_unwanted_runs();

  // cold.cc: steps that wait for their model, as copies come and go.
  void on(const Described& event);
  void on(const Loaded& event);
  void on(DeviceLost event);
  void warm_steps();
  void chill_steps();
  std::vector<Waiting> take_cold_steps(RequestId id, Request& request);
  void note_held(ModelId model, DeviceId device, bool is_held);
  void follow_residency();
  bool plan_residency();
  void time_out_waits();
  std::vector<Residency::Want> gather_wants() const;
  void copy_hot_models();
  std::optional<std::pair<ModelId, TenantId>> wanted_on(DeviceId device);
  std::optional<TenantId> would_use(ModelId model, Class work_class, DeviceId device) const;

  // language.cc: the life of a sequence.
  void note_slack(ModelId model, DeviceId device);
  bool open_sequences(RequestId id, const StepResult& result);
  void advance(Sequence& sequence, const StepResult::Fed& fed);
  void end_sequence(SequenceId id);
  void withdraw(const Withdrawn& gone);
  void lose_stages(const std::function<bool(const Stage&)>& is_lost);
  void close_stage(const Stage& stage);
  void refuse_throttled_on_draining_copies();
  void refuse_if_throttled(RequestId id);
  void shed_late_prompts();
  bool is_held_back(TenantId tenant) const;

  // seating.cc: whose sequences are in a KV cache.
  enum class Seating { kSeated, kRefused, kNoRoom, kNoQuota };
  void seat_sequences();
  bool seat_class(ModelId model, Class work_class);
  Seating try_to_seat(Sequence& sequence);
  Seating find_quota(const Sequence& sequence, std::span<Stage* const> stages);
  Stage::Rules rules_for(const Stage& stage, Class work_class) const;
  void seat(Sequence& sequence, Stage& stage);
  void displace(Sequence& sequence, Stage& stage);
  void trim(Stage& stage);
  void hurry_lower_class(const Stage& stage);
  void restart_prompts(Stage& stage);

  // feeding.cc: runs of feeds.
  bool may_feed(const Waiting& waiting, const Opening& opening);
  Progress feed(const Opening& opening, const Choice& choice);
  Progress let_requests_in(Stage& stage, const Opening& opening, const Choice& choice);
  const Waiting& alternate(const Stage& stage, const Waiting& head) const;
  bool keep_wings(const Waiting& head);
  std::vector<Place> more_lanes_for(const Waiting& head, const Opening& opening, bool others_wait);
  std::vector<Claim> gather_claims(const Stage& stage, const Waiting& head, const Opening& opening);
  ChunkLimits chunk_limits(const Waiting& head, const Opening& opening, bool others_wait) const;
  void finish_feeds(Run& run, const RunFinished& event, const Lane::Occupant& timing);

  // run_memory.cc: working memory.
  Bytes memory_needed(const Waiting& waiting, const Copy& copy) const;
  bool has_memory_for(const Waiting& waiting, const Copy& copy);
  bool is_still_cramped(const Residency::Want& want) const;
  uint32_t rows_that_fit(const Mates& mates, const Copy& copy, uint32_t rows);
  Residency::Lease lease_for(const Waiting& head, RunSize size, const Copy& copy);
  void learn_memory(const Run& run, const RunFinished& event);

  // admission.cc: who is refused.
  std::optional<Refusal> admit(Waiting& newcomer);
  std::optional<Refusal> quota_refusal(const Waiting& newcomer);
  std::optional<Refusal> size_refusal(const Waiting& newcomer, Bytes bytes) const;
  std::optional<Refusal> overload_refusal(const Waiting& newcomer);
  bool may_shed(const Waiting& waiting, size_t newcomers) const;
  bool can_spare_a_step(const Waiting& waiting, size_t newcomers) const;
  bool is_due_a_trial(const Waiting& waiting, Duration allowed);
  bool times_out_early(const Waiting& head);
  void triage(Class work_class);
  bool shed_late_steps(const Backlog& own);
  void refuse_held_steps();
  void note_shed(const Waiting& waiting);

  // model_limits.cc: what a model's config holds it to. `queued` counts every priority.
  bool is_level_full(const Waiting& newcomer, size_t queued) const;
  void end_long_waits();
  uint32_t count_lanes_held(const Waiting& waiting, DeviceId device) const;
  bool has_all_its_cores(const Waiting& waiting, DeviceId device) const;
  // Of the copy's device, within the model's instances and cores.
  uint32_t most_lanes_for(const Waiting& waiting, const Copy& copy) const;
  uint32_t open_lanes_for(const Waiting& waiting, const Copy& copy) const;
  // The lanes that the model is limited to, if its tenant's line is too long for them: it is then
  // overloaded even on an idle device.
  std::optional<uint32_t> lanes_if_overrun(const Waiting& waiting) const;

  // estimates.cc: what to expect.
  void price(Waiting& waiting) const;
  void add_demand(const Waiting& waiting);
  double lanes_left_to(Class work_class, DeviceId device) const;
  Load load_on(const Waiting& waiting) const;
  bool is_within_share(const Waiting& waiting) const;
  Duration quickest_run(const Waiting& waiting) const;
  Time soonest_finish(const Waiting& waiting, const Copy& copy) const;
  Time soonest_finish(const Waiting& waiting) const;
  Duration backlog_time(const Waiting& waiting) const;

  // choice.cc: whose step is next.
  Choice choose(const Opening& opening);
  Choice choose_by_turn(const Opening& opening);
  const Waiting* first_due(const Opening& opening);
  void prefer_those_within_shares(Choice& choice, const Opening& opening);
  const Waiting* head_of(TenantId tenant, const Opening& opening, size_t& tries_left);
  bool fits(const Waiting& waiting, const Opening& opening);
  bool is_ripe(const Waiting& waiting, DeviceId device) const;
  bool are_all_in_use(const Opening& opening) const;
  bool background_has_its_turn(const Waiting& background, const Waiting& urgent,
                               DeviceId device) const;
  bool can_easily_wait(const Waiting& urgent, Duration delay, DeviceId device) const;
  bool is_in_use(const Copy& copy, const Waiting& waiting) const;
  bool must_wait_for_a_process(const Waiting& waiting, DeviceId device);
  bool is_better_elsewhere(const Waiting& waiting, const Copy& here);

  // dispatch.cc: filling lanes.
  bool serve(DeviceId device);
  Progress dispatch(const Opening& opening);
  std::optional<Time> wait_for_more(Steps batch, const Copy& copy);

  // forming.cc: who shares a run.
  Mates gather_mates(const Choice& choice, const Opening& opening, const Copy& copy) const;
  void weigh_in_turn(ModelId model, const Opening& opening,
                     const std::function<bool(double, TenantId)>& weigh) const;
  BatchLimits limits_for(const Mates& mates, const Opening& opening, const Copy& copy) const;
  Time lane_needed_by(const Mates& mates, const Opening& opening) const;
  bool is_free_elsewhere(const Waiting& waiting, DeviceId device, Time by) const;
  std::vector<const Waiting*> left_out_of(const Mates& mates, DeviceId device) const;
  void fill(std::vector<const Waiting*>& batch, const Mates& mates, const Copy& copy,
            BatchLimits limits) const;

  // making_way.cc: overtaking, and floors.
  bool overtake(DeviceId device);
  bool may_overtake(const Waiting& waiting, const Copy& copy, const Lane& lane) const;
  bool gives_way_to(const Lane::Occupant& timing, const Waiting& waiting, Duration takes) const;
  Time can_be_paused_until(const Lane::Occupant& timing) const;
  void ask_to_yield(const Waiting& head, TenantId owed, const Opening& opening);
  void keep_floors(DeviceId device);

  // blame.cc: who hurt whom.
  void attribute_waiting(Duration since_last_event);
  size_t attribute(Waits::Group& group);
  void sample(Waits::Group& group);
  void for_each_holder(const Waiting& waiting, const auto& visit) const;
  Duration blame(const Lane::Occupant& holder, Duration time, TenantId tenant, uint32_t steps);
  Cause cause_of_miss(const Request& request, Outcome outcome) const;

  Time now_;
  Configured settings_;
  bool is_draining_ = false;
  // The models that run in a sandbox.
  std::vector<ModelId> sandboxed_;
  std::vector<Model> models_;
  // By tenant.
  std::vector<Quota> quotas_;
  // Until then its steps share no run with other tenants', for one of them has failed a run.
  std::vector<Time> apart_until_;
  Devices devices_;
  ByClass<Queue> queues_;

  // Those that have arrived and have no Answer yet.
  std::unordered_map<RequestId, Request> requests_;
  SpareNode<decltype(requests_)> spare_request_;
  std::set<std::pair<Time, RequestId>> expiries_;
  // How many of them are flows, by the model that they named.
  std::map<Waits::Key, uint32_t> flows_;
  std::set<std::pair<Time, RequestId>> start_limits_;
  std::map<RunId, Run> runs_;
  SpareNode<decltype(runs_)> spare_run_;
  uint64_t next_run_ = 0;
  // A request has ended with steps still open, so some run may have nobody left.
  bool runs_may_be_unwanted_ = false;

  Residency residency_;
  ColdSteps cold_;
  // Queued steps that were last seen to lack working memory.
  std::map<Waits::Key, Residency::Want> cramped_;
  // The models that free devices were last seen to lack, and when.
  std::vector<ModelId> wanted_;
  Time wanted_at_;
  std::vector<Search> searches_;  // By device.

  Sequences sequences_;
  Time next_seating_ = kNever;
  // Sequences that were last seen to lack quota for their cells.
  std::vector<Residency::Want> short_of_quota_;
  std::map<DeviceId, Wing> wings_;

  TenantId last_triaged_{};

  Waits waits_;
  Time attributed_until_;
  Time next_attribution_;
  // From 0 to 1: which of the holders the next sample blames.
  double lot_ = 0;

  std::vector<Action> actions_;
  Time next_wake_ = kNever;
};

}  // namespace rateio::pool
