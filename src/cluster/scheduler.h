// Decides who gets which card. Events go in and actions come out, with the time as an argument, so
// the same events always give the same actions. One thread at a time may use it.
#pragma once

#include <variant>

#include "cluster/defragment.h"
#include "cluster/preemption.h"
#include "cluster/queue.h"
#include "cluster/reasons.h"

namespace rateio::cluster {

inline constexpr size_t kMostPods = 2'000'000;

struct Rules {
  // No list is empty.
  IsolationPolicy isolation = default_isolation();
  // How long a pod runs before it may be evicted or moved. With none, nothing is evicted.
  std::optional<Duration> min_run = std::chrono::minutes(5);
  // How long a job that borrows is passed before room is kept for it. One within a guarantee has
  // room kept at once. With none, nothing is kept.
  std::optional<Duration> patience = std::chrono::minutes(10);
};

// The pod may run there from now on. A gang's come together.
struct Start {
  PodId pod{};
  Placement placement;

  friend bool operator==(const Start&, const Start&) = default;
};

// The pod is to be stopped, and keeps its place until end() or spare(). A gang's come together.
struct Evict {
  PodId pod{};
  // One of the pods that have been promised the room.
  PodId in_favour_of{};
  Cause cause = Cause::kReclaim;

  friend bool operator==(const Evict&, const Evict&) = default;
};

using Action = std::variant<Start, Evict>;

class Scheduler {
 public:
  // `fleet` is empty of pods, and `tenants` was made for its models.
  Scheduler(Fleet fleet, Tenants tenants, Rules rules, std::unique_ptr<Packer> packer);

  // Queues a pod that has been waiting `since` then. An error starts with the pod's name.
  Result<> submit(Pod pod, Time since);
  // Records a pod that runs already, whatever its limits say, unless another pod has its cards.
  Result<> adopt(Pod pod, const Placement& placement, Time started);
  // Someone else has told a running pod to stop. It keeps its place until end().
  void leave(PodId id);
  // Replaces a node's foreign use. A job whose promised place that takes waits again.
  void set_foreign(NodeId node, const Foreign& foreign);
  // The pod has ended or been withdrawn, in whatever state. An unknown one is ignored.
  void end(PodId id);
  // An eviction was refused, so the pod runs on, as if just started. Whoever was promised its place
  // or its quota waits again.
  void spare(PodId id, Time now);

  // Call it after events, and at next_decision(). Times must not go back.
  std::vector<Action> decide(Time now);
  // When a decision may differ though nothing has happened, or kNever.
  Time next_decision() const;

  // These two change nothing. The pod must be known.
  Reason why(PodId id, Time now);
  std::optional<Defragmentation> defragment(Goal goal, Time now);

  const Ledger& ledger() const { return ledger_; }

 private:
  enum class Outcome : uint8_t { kWaits, kChanged, kEvicted };

  Result<Entry*> enter(Pod pod, Time since);
  void run_unplanned(Entry& entry, Time started);
  void unqueue(Job& job);
  void requeue(Job& job);
  void break_promise(Job& job);
  void break_promises(const std::function<bool(const Entry*)>& is_void);

  Outcome walk(Standing standing, std::vector<Action>& actions);
  Outcome try_job(Job& job, Standing standing, std::vector<Action>& actions);
  std::vector<Placement> find_room(const Attempt& attempt);
  std::optional<Preemption> preempt(const Attempt& attempt);
  void promise(Job& job, std::span<Entry* const> pods, std::span<const Placement> placements);
  void start(Job& job, std::vector<Action>& actions);

  Ledger ledger_;
  Rules rules_;
  std::unique_ptr<Packer> packer_;
  // A job is in the queue if it is whole, some of its pods wait and none is promised a place.
  Queue queue_;
  Holds holds_;
  std::map<uint64_t, Job*> promised_;
  // When the pods that started lately may be evicted.
  std::set<Time> ripening_;
  // Tenants that have lost a job to another, and have had no pod run to its end since.
  std::set<TenantId> set_back_;
  Time now_;
  // Within a decision, until it evicts.
  std::optional<VictimFinder> victims_;
};

}  // namespace rateio::cluster
