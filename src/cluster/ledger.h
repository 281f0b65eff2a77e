// Every pod that the scheduler knows, and what each holds.
//
// A pod that is told to leave keeps its cards until it has really ended. So there are two books:
// the *plan* is the cluster as it will be once such pods are gone, and all decisions are made on
// it; the other has what is held now, and a pod starts only when that has room for it too.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "cluster/shape.h"
#include "cluster/usage.h"

namespace rateio::cluster {

enum class State : uint8_t {
  kWaiting,
  // It is in the plan, and waits for others to leave.
  kPromised,
  kRunning,
  // It holds its place, and is out of the plan.
  kLeaving,
};

struct Job;

struct Entry {
  Pod pod;
  Shape shape;
  // Null while it is leaving, so that the pods which replace it make a gang of their own.
  Job* job = nullptr;
  State state = State::kWaiting;
  Placement placement;
  Time started;
};

// What is queued, started and evicted as one: a gang, or a pod that is in none.
struct Job {
  // In the order of their making.
  uint64_t id = 0;
  // Since when it has been waiting.
  Time since;
  // Never empty. They agree in tenant, class, priority and gang.
  std::vector<Entry*> members;

  const Pod& first() const { return members.front()->pod; }
  // The largest first.
  std::vector<Entry*> in(State state) const;
};

// Class and priority, from the first to be served.
using Precedence = std::pair<Class, int64_t>;

inline Precedence precedence_of(const Pod& pod) { return {pod.rank, -int64_t{pod.priority}}; }

// A running pod in brief, so that a search through all of them stays in the processor's cache.
struct Runner {
  const Job* job = nullptr;
  PodId pod{};
  Precedence precedence;
  Time started;
  CardSet cards = 0;
  float charge = 0;
  TenantId tenant{};
  uint32_t cpu_milli = 0;
  uint32_t host_mib = 0;
  // No less than the room that it takes on each of its cards.
  uint16_t room = 0;
  bool is_in_gang = false;
};

// Whether a pod can join a gang. The error is a predicate.
Result<> check_member(const Pod& pod, const Job& gang);

class Ledger {
 public:
  Ledger(Fleet fleet, const std::shared_ptr<const Tenants>& tenants);
  // It points into itself.
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  const Fleet& plan() const { return plan_.fleet; }
  const Usage& planned_use() const { return plan_.usage; }
  const Fleet& held() const { return held_.fleet; }
  const Usage& held_use() const { return held_.usage; }
  const Tenants& tenants() const { return plan_.usage.tenants(); }
  // Zero for a placement with no cards.
  uint16_t model_of(const Placement& placement) const;

  size_t size() const { return entries_.size(); }
  Entry* find(PodId id);
  const Entry* find(PodId id) const;
  // The pods that the plan has on a node.
  const std::vector<Entry*>& on(NodeId node) const { return residents_[index_of(node)]; }
  const std::vector<Runner>& running_on(NodeId node) const { return runners_[index_of(node)]; }
  // Whether the two books agree on a node, or on all.
  bool is_settled(NodeId node) const { return unsettled_[index_of(node)] == 0; }
  bool is_settled() const { return all_unsettled_ == 0; }
  // The pods that are leaving the nodes promised to a job, or if there are none, all that are.
  size_t leaving_before(const Job& job) const;
  // How many of a tenant's pods run at each precedence.
  const std::map<Precedence, size_t>& running(TenantId id) const { return running_[index_of(id)]; }

  // The part of the plan's use that is online.
  const Usage& online_use() const { return online_; }
  // Whether a running pod is online work within its tenant's guarantee. The guarantee goes to the
  // oldest jobs that it has room for as a whole, and covers all pods that have no cards.
  bool is_protected(const Entry& entry);
  // A tenant's online pods that started before this are all protected.
  Time protected_until(TenantId tenant);

  // As waiting. It refuses a pod that does not agree with its gang.
  Result<Entry*> add(Pod pod, Shape shape, Time since);
  // Frees what it holds. Its job goes with the last member.
  void erase(Entry& entry);
  // Puts it in the books of `state`, at its placement, and takes it out of the others.
  void move(Entry& entry, State state);
  void set_foreign(NodeId node, const Foreign& foreign) {
    for (Book* book : {&plan_, &held_}) book->fleet.set_foreign(node, foreign);
  }
  // The job that a pod would join, if it exists.
  Job* gang_of(const Pod& pod);
  // Whether these promised pods can all start now.
  bool can_start(std::span<Entry* const> entries);

 private:
  friend class Trial;

  struct Book {
    Fleet fleet;
    Usage usage;
  };

  void enter(Book& book, TenantId tenant, const Placement& placement, bool takes) const;
  void note(Entry& entry, bool enters);
  void join(Entry& entry, Time since);
  void part(Entry& entry);

  Book plan_;
  Book held_;
  Usage online_;
  // No decision depends on the order of these two.
  std::unordered_map<PodId, Entry> entries_;
  std::unordered_map<uint64_t, Job> jobs_;
  uint64_t next_job_ = 0;
  std::map<std::pair<TenantId, std::string>, Job*> gangs_;
  std::vector<std::vector<Entry*>> residents_;
  std::vector<std::vector<Runner>> runners_;
  std::vector<int> unsettled_;
  int all_unsettled_ = 0;
  std::map<PodId, NodeId> leaving_;
  std::vector<std::map<Precedence, size_t>> running_;

  struct Seniority {
    std::map<std::pair<Time, PodId>, const Entry*> online;
    // Those of them that the guarantee does not reach, or nothing while that is not worked out.
    std::optional<std::set<PodId>> exposed;
    Time first_exposed;
  };
  const Seniority& seniority_of(TenantId tenant);
  std::vector<Seniority> seniority_;
};

// Changes to the plan's room and use that are all undone when it ends. Entries stay as they are.
// Trials may nest, and the ledger must not otherwise change while one lasts.
class Trial {
 public:
  explicit Trial(Ledger& ledger) : ledger_(ledger) {}
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() { undo_to(0); }

  void take(TenantId tenant, const Placement& placement) { apply(tenant, placement, true); }
  void give(TenantId tenant, const Placement& placement) { apply(tenant, placement, false); }
  // Only the tenant's use, with no place.
  void charge(TenantId tenant, uint16_t model, Amount amount);

  size_t mark() const { return steps_.size(); }
  void undo_to(size_t mark);

 private:
  struct Step {
    TenantId tenant;
    uint16_t model;
    Amount amount;
    std::optional<Placement> placement;
    bool took;
  };

  void apply(TenantId tenant, const Placement& placement, bool takes);

  Ledger& ledger_;
  std::vector<Step> steps_;
};

}  // namespace rateio::cluster
