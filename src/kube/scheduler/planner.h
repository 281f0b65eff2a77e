// Every decision of one term of leadership. Events go in and orders come out, with the time as an
// argument: since 1970, but never going back. One thread at a time may use it.
//
// A pod waits, is reserved a place, has its MIG instances cut and its gate lifted, passes
// kube-scheduler's filters, waits in `bind` for the rest of its gang, and is bound.
#pragma once

#include "kube/scheduler/finishers.h"
#include "kube/scheduler/instances.h"
#include "kube/scheduler/reporter.h"

namespace rateio::kube {

class Planner {
 public:
  explicit Planner(const Rules& rules) : rules_(rules), mirror_(rules.cluster) {}

  // What the watches show. After a list, what it lacked is gone.
  void put_node(NodeObject node);
  void remove_node(const std::string& name) { mirror_.remove_node(name); }
  void keep_nodes(const Keys& names);
  void put_tenant(TenantObject tenant) { mirror_.put_tenant(std::move(tenant)); }
  void remove_tenant(const std::string& name);
  void keep_tenants(const Keys& names);
  void put_pod(PodObject pod, Time now);
  void remove_pod(const std::string& uid, Time now);
  void keep_pods(const Keys& uids, Time now);
  Finishers& finishers() { return finishers_; }

  // All have been listed. Nothing is placed before this, nor before every binding that an
  // earlier term may have sent is known to be void. A planner that only looks need not `fence`.
  void synced(Time now, bool fences = true);
  bool is_ready() const { return is_synced_ && unfenced_.empty(); }

  // kube-scheduler's calls. `nodes` have passed its own filters.
  FilterAnswer filter(const std::string& uid, const std::string& version, const Keys& nodes,
                      Time now);
  void bind(const std::string& uid, const std::string& node, Ticket ticket, Time now);

  // The outcomes of orders. `pod` is what a patch returned.
  void patched(const std::string& uid, const Outcome& outcome, std::optional<PodObject> pod,
               Time now);
  void bound(const std::string& uid, const Outcome& outcome, Time now);
  void evicted(const std::string& uid, const Outcome& outcome, Time now);
  void wrote_instances(const std::string& node, bool succeeded, Time now) {
    instances_.wrote(node, succeeded, now);
  }
  void wrote_status(const std::string& tenant, bool succeeded, Time now) {
    reporter_.wrote_status(tenant, succeeded, now);
  }

  // Call it after events, and at next_decision().
  std::vector<Order> decide(Time now);
  Time next_decision() const { return next_review_; }

  // It has its book after a decision, once it is ready.
  Mirror& mirror() { return mirror_; }
  uint64_t bindings() const { return bindings_; }
  // By the victim's tenant, and the cause.
  const std::map<std::pair<std::string, std::string>, uint64_t>& evictions() const {
    return evictions_;
  }

 private:
  // In planner.cc: following the API.
  void update_unbound(TrackedPod& pod, const PodObject& before, Time now);
  void settle_at(TrackedPod& pod, Place place, Time started, Time now);
  void reopen_gang(const std::string& gang, Time now);
  void place_pods(Time now);
  void reconsider_promises(Time now);
  void review(Time now);

  // In binding.cc: from a reservation to a binding.
  void reserve(TrackedPod& pod, Place place, Time now);
  void unreserve(TrackedPod& pod, std::string_view why, Time now);
  void release(TrackedPod& pod, std::string_view why, Time now);
  void give_up(TrackedPod& pod, std::string_view why, Time now);
  void answer(TrackedPod& pod, std::string error);
  bool is_prepared(TrackedPod& pod, Time now);
  void advance(TrackedPod& pod, Time now);
  void send_patch(TrackedPod& pod, Time now);
  void end_doubt(TrackedPod& pod, Time now);
  void move(TrackedPod& pod, const Keys& nodes, Time now);
  void shun_beside_gang(TrackedPod& pod, const std::string& node, Time now);
  void shun_others(TrackedPod& pod, const Keys& nodes, Time now);
  void heed_refusal(TrackedPod& pod, Time now);
  void reject(TrackedPod& pod, Time now);

  // In evicting.cc.
  void oust(std::span<const Ousted> ousted, Time now);
  void order_eviction(TrackedPod& pod, std::string_view cause, Eviction::Victim victim,
                      Eviction& eviction, Time now);
  void review_gangs(Time now);
  void mend_gang(const std::string& name, std::span<TrackedPod* const> members, Time now);

  Rules rules_;
  Mirror mirror_;
  Finishers finishers_;
  InstanceLists instances_;
  Reporter reporter_;
  std::vector<Order> orders_;
  bool is_synced_ = false;
  std::set<PodKey> unfenced_;
  // The pods that may be able to take their next step.
  std::set<PodKey> stirred_;
  // Since when each has had a place that other pods have yet to leave.
  std::map<PodKey, Time> promised_;
  bool has_room_opened_ = false;
  // Since when some of a gang's pods have been bound, or have finished, and others not.
  std::map<std::string, Time> split_gangs_;
  // The tenant and the cause of each eviction that is on its way.
  std::map<std::string, std::pair<std::string, std::string>> evicting_;
  std::map<std::pair<std::string, std::string>, uint64_t> evictions_;
  uint64_t bindings_ = 0;
  Time next_review_;
};

}  // namespace rateio::kube
