#pragma once

#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "pool/events.h"
#include "pool/eviction.h"
#include "pool/memory_ledger.h"
#include "pool/waits.h"

namespace rateio::pool {

// Decides which weights each device holds, and how much memory a run may have. Pure, like the Pool
// that owns it. docs/memory.md explains its rules.
class Residency {
 public:
  // Steps that cannot run for want of their model, or of memory to run it in.
  struct Want {
    struct Room {
      RequestId request{};
      DeviceId device{};
      Bytes bytes;
      // They are cells of a KV cache that is already there.
      bool is_only_quota = false;
    };

    ModelId model{};
    TenantId tenant{};
    Class work_class = Class::kOnline;
    Time since;
    // Set where the model is resident.
    std::optional<Room> room;
    // Set by plan() where waiting is of no use.
    std::optional<Outcome> refusal;
    Shortage shortage;
  };

  // Keeps the weights on the device, and holds the run's working memory, until end_run().
  struct Lease {
    WeightsId weights{};
    uint64_t holding = 0;
    Class work_class = Class::kOnline;
    Time started;
    MemoryLedger::Grant memory;

    Bytes allowance() const { return memory.reserved + memory.overdraft; }
  };

  // Keeps the weights on the device, until let_go().
  struct Hold {
    DeviceId device{};
    WeightsId weights{};
    uint64_t holding = 0;
    Class work_class = Class::kOnline;
  };

  // The highest class that has steps queued, for each model that has any.
  using Queued = std::map<ModelId, Class>;

  // Requires a call before any other, at each moment.
  void pass_time(Time now) { now_ = now; }

  void configure(const Configured& settings);
  void on(Inspected event);
  // Returns whether the model may now run there.
  bool on(const Loaded& event);
  void on(LoadFailed event);
  void on(Unloaded event);
  void on(WorkerLost event);
  void on(Resized event);
  void on(CopyLost event);
  void on(DeviceLost event);
  void on(MemoryRead event);
  void on(Draining event);

  void note_request(ModelId model, Class work_class);
  // There is something new to plan for.
  void wake() { next_plan_ = std::min(next_plan_, std::max(now_, earliest_plan_)); }
  // Loads and evicts for all that is wanted. Call it once time reaches next_plan().
  void plan(std::span<Want> wants, const Queued& queued);
  Time next_plan() const { return next_plan_; }
  // A Withdrawn among these means that the copy may start no more runs.
  std::vector<Action> take_actions() { return std::exchange(actions_, {}); }

  // Every device that the tenant may use for it is lost, or has just failed to load it.
  bool is_out_of_reach(ModelId model, TenantId tenant) const;
  // Set where the weights alone are more than the tenant may hold.
  std::optional<Shortage> over_quota(ModelId model, TenantId tenant) const;
  // Whether it is worth asking for one more copy there.
  bool could_copy(ModelId model, DeviceId device) const;
  void copy(ModelId model, DeviceId device, TenantId holder);

  // What a run could have now.
  Bytes room_for(const Waiting& waiting, DeviceId device) const;
  // And at best, as `available`.
  Shortage most_for_a_run(ModelId model, TenantId tenant, DeviceId device) const;
  Lease begin_run(ModelId model, DeviceId device, TenantId tenant, Class work_class, Bytes memory);
  void end_run(const Lease& lease);
  Hold hold(ModelId model, DeviceId device, Class work_class);
  void let_go(const Hold& hold);
  // The most that the tenant's quota could leave for cells of the model's KV cache.
  Bytes most_for_cells(ModelId model, TenantId tenant, DeviceId device) const;
  template <typename Id>
  void lend(Id id, Bytes bytes, int sign) {
    ledger_.lend(id, bytes, sign);
  }
  void note_wish(DeviceId device, Bytes bytes) { ledger_.note_wish(device, bytes, now_); }

  // Calls `visit` with the device, the entry and the models of all that is held.
  void for_each_holding(const auto& visit) const {
    for (uint32_t device = 0; device < devices_.size(); ++device) {
      for (const auto& [weights, holding] : devices_[device].holdings) {
        visit(DeviceId{device}, holding.entry, holding.models);
        for (const auto& [wing, entry] : holding.wings) visit(wing, entry, holding.models);
      }
    }
  }
  const MemoryLedger& ledger() const { return ledger_; }
  Bytes parked() const { return parked_total_; }

 private:
  // Weights on a device, from the start of their load until their memory is back.
  struct Holding {
    // Each leads only to the next.
    enum class State { kLoading, kResident, kDraining, kUnloading };

    uint64_t serial = 0;
    State state = State::kLoading;
    MemoryLedger::Entry entry;
    // On further cards. They are pinned.
    std::map<DeviceId, MemoryLedger::Entry> wings;
    // Its holder took it over by using it, from this one.
    bool is_taken_over = false;
    std::optional<TenantId> last_holder;
    // Those that may run on it.
    std::vector<ModelId> models;
    // One that is being added to them, and when that times out.
    std::optional<ModelId> loading;
    Time load_deadline = kNever;
    // What parking it would take. Zero where it is not to be parked.
    Bytes to_park;
    // And sequences.
    ByClass<uint32_t> runs{};
    bool has_run = false;
    Time resident_since;
    Time last_used;
  };

  struct Weights {
    Popularity popularity;
    Duration reload_time{};
    ByClass<Time> asked_at{Time::min(), Time::min(), Time::min()};
    bool has_slo = false;
  };

  // Memory that new runs must leave to a want that has waited too long for it.
  struct Claim {
    Waits::Key of;
    Bytes bytes;
    // It is waiting for a long run, and small ones need not wait with it.
    bool spares_small_runs = false;
  };

  struct Device {
    // What the latest plan has settled so far.
    struct Round {
      // The worker of each load that is under way.
      std::vector<std::optional<SandboxId>> loads;
      // The wants that room is being made for: how many, the victims that they wait for, and what
      // they need beyond those.
      uint32_t evicting = 0;
      std::set<WeightsId> awaited;
      Bytes spoken_for;
      // The least that could not be freed for a want in time, and for an overdue one.
      std::array<Bytes, 2> hopeless{kUnlimited, kUnlimited};
      std::optional<Claim> claim;
    };

    bool is_lost = false;
    std::map<WeightsId, Holding> holdings;
    std::map<WeightsId, Bytes> parked;
    // When each began, and what it holds.
    std::vector<std::pair<Time, Bytes>> runs;
    Round round;
  };

  struct Model {
    enum class Sizes { kStale, kAsked, kCurrent };
    struct Failure {
      uint32_t count = 0;
      // Those that were not the model's fault, and are tried again at once.
      uint32_t mishaps = 0;
      Time until;
      // What its weights proved to take, where that was more than there can be, and when.
      Bytes proven;
      Time proven_at;
    };

    Sizes sizes = Sizes::kStale;
    // By device. Empty until it has been inspected.
    std::vector<Footprint> footprints;
    // The least of their weights.
    Bytes lightest;
    std::map<DeviceId, Failure> failures;
    // Of its copies, each soon after the last.
    uint32_t losses = 0;
    Time lost_at;
  };

  struct Inspection {
    enum class State { kReading, kDownloading, kHung };

    State state = State::kReading;
    Time deadline = kNever;
  };

  // A copy that is to be made, and why.
  struct Goal {
    // From the most pressing.
    enum class Kind { kPinned, kDemanded, kHot, kPreloaded };

    Kind kind = Kind::kDemanded;
    ModelId model{};
    // Any one of them will do. Empty means all.
    std::vector<DeviceId> devices;
    std::optional<TenantId> holder;
    Class work_class = Class::kOnline;
    Time since;

    Waits::Key key() const { return {holder.value_or(TenantId{}), model, work_class}; }
  };

  struct Verdict {
    enum class Kind { kWaiting, kSettled, kUnavailable, kNeverFits };

    Kind kind = Kind::kWaiting;
    Shortage shortage;
  };

  enum class Room { kThere, kComing, kNone };
  struct Candidate;

  // residency.cc: loads and unloads, as they begin and end. leases.cc has runs.
  void inspect(ModelId model);
  void load(const Goal& goal, DeviceId device, Bytes weights, Bytes peak);
  void end_load(ModelId model, DeviceId device);
  void size_wings(Holding& holding, std::span<const Footprint::Wing> wings);
  bool could_stay(DeviceId device, const MemoryLedger::Entry& entry) const;
  void fail(ModelId model, DeviceId device);
  void time_out_loads();
  void withdraw(DeviceId device, WeightsId weights, Withdrawn::Reason reason);
  void unload_if_drained(DeviceId device, WeightsId weights);
  bool park(DeviceId device, WeightsId weights, Bytes bytes);
  void forget(DeviceId device, WeightsId weights);
  void plan_by(Time time) { next_plan_ = std::min(next_plan_, time); }

  // placement.cc: which copies are made, and where.
  void set_goals(std::optional<SandboxId> only_sandbox, std::optional<ModelId> only_model = {});
  void pursue_goals(Goal::Kind kind);
  void pursue(Want& want);
  Verdict pursue(const Goal& goal);
  std::vector<DeviceId> devices_for(ModelId model, TenantId tenant) const;
  std::vector<DeviceId> options(ModelId model, std::span<const DeviceId> among) const;
  std::optional<Shortage> why_never_fits(const Goal& goal, DeviceId device) const;
  Verdict::Kind load_if_room(const Goal& goal, DeviceId device);
  bool has_load_slot(ModelId model, DeviceId device) const;

  // making_room.cc: who is evicted.
  Room make_room_in_quota(const Goal& goal, DeviceId device, Bytes bytes);
  Room make_room_on(DeviceId device, const Goal& goal, Bytes bytes);
  void make_room_to_run(const Want& want);
  void claim(DeviceId device, const Goal& goal, Bytes bytes);
  std::vector<Candidate> candidates(const Goal& goal, DeviceId device, bool for_quota) const;
  std::optional<Candidate> as_candidate(const Goal& goal, DeviceId device, WeightsId weights) const;
  static std::vector<Candidate> choose(std::span<const Candidate> candidates, Bytes needed);
  static bool are_ready(std::span<const Candidate> victims);
  std::optional<Class> busy_with(const Holding& holding) const;
  Class asked_by(const Weights& weights) const;
  double loss_without(WeightsId weights) const;
  void unload_idle(DeviceId device);
  void unload_excess(DeviceId device);
  bool is_overdue(Time since) const { return now_ - since >= settings_.max_wait; }

  const ModelSettings& settings(ModelId model) const { return settings_.models[index_of(model)]; }
  WeightsId weights_of(ModelId model) const {
    return settings(model).weights.value_or(WeightsId{static_cast<uint32_t>(model)});
  }
  auto device_ids() const {
    return std::views::iota(uint32_t{0}, static_cast<uint32_t>(devices_.size())) |
           std::views::transform([](uint32_t index) { return DeviceId{index}; });
  }
  Device& at(DeviceId device) { return devices_[index_of(device)]; }
  const Device& at(DeviceId device) const { return devices_[index_of(device)]; }
  // Null where the device has no such weights.
  Holding* holding_of(ModelId model, DeviceId device);
  const Holding* holding_of(ModelId model, DeviceId device) const;

  Time now_;
  Configured settings_;
  MemoryLedger ledger_;
  std::vector<Device> devices_;
  std::vector<Model> models_;
  std::vector<Weights> weights_;
  Bytes parked_total_;
  uint64_t next_serial_ = 0;

  // Those that no request is waiting for.
  std::vector<Goal> goals_;
  bool has_preloaded_ = false;
  std::map<ModelId, Inspection> inspections_;
  // By tenant: when a load last began for it.
  std::vector<uint64_t> last_turn_;

  Time next_plan_;
  Time earliest_plan_;
  // As of the latest plan.
  Queued queued_;
  std::map<TenantId, Claim> quota_claims_;
  size_t plan_work_ = 0;
  bool is_short_of_room_ = false;
  std::vector<Action> actions_;
};

}  // namespace rateio::pool
