// The nodes, tenants and pods as the API last showed them, and the book that follows from those.
// The book is made anew from them whenever nodes or tenants change, so nothing else is state.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "kube/scheduler/meter.h"
#include "kube/scheduler/tracked_pod.h"

namespace rateio::kube {

using Keys = std::unordered_set<std::string>;

class Mirror {
 public:
  explicit Mirror(cluster::Rules rules) : rules_(std::move(rules)) {}

  void put_node(NodeObject node);
  void remove_node(const std::string& name);
  void put_tenant(TenantObject tenant);
  void remove_tenant(const std::string& name);
  const std::map<std::string, NodeObject>& nodes() const { return nodes_; }
  const std::map<std::string, TenantObject>& tenants() const { return tenants_; }

  // A pod of another scheduler, whose CPU and memory count once it is bound.
  void put_stranger(const PodObject& pod);
  void remove_stranger(const std::string& uid);

  // The pod starts aside. References stay valid until it is erased.
  TrackedPod& add(PodObject pod, Time since);
  void erase(TrackedPod& pod, Time now);
  TrackedPod* find(const std::string& uid);
  TrackedPod* find(PodKey key);
  const std::map<PodKey, TrackedPod>& pods() const { return pods_; }
  // Ours and the others'.
  std::vector<std::string> uids() const;
  // Those that are not bound.
  const std::set<PodKey>& pending() const { return pending_; }
  const std::map<std::string, std::set<PodKey>>& gangs() const { return gangs_; }
  // With itself, also where it is in none.
  std::vector<TrackedPod*> gang_of(TrackedPod& pod);

  // Books the pod afresh, after any change that bears on that.
  void rebook(TrackedPod& pod, Time now);
  // The same for one that is in the book at its place already, and has been bound or told to stop.
  void note_progress(TrackedPod& pod, Time now);

  // Null while it is out of date.
  Book* book() { return book_.get(); }
  const Book* book() const { return book_.get(); }
  // Returns the reserved pods that have lost their places, and are not in the new book.
  std::vector<PodKey> rebuild(Time now);
  // Whether anything that bears on a decision has changed since the last call.
  bool take_changed() { return std::exchange(has_changed_, false); }

  // Whether the node has the CPU and the memory free for such a pod. It needs the book.
  bool has_host_room(cluster::NodeId node, HostNeeds needs) const;
  CardMeter& meter() { return meter_; }

 private:
  // What the book does not have. One of our own pods closes its cards.
  struct Stranger {
    HostNeeds host;
    std::vector<std::string> cards;
  };

  void outdate();
  void set_stranger(const std::string& uid, const std::string& node, Stranger stranger);
  void count_foreign(const std::string& node);
  void enter(TrackedPod& pod, Time now);
  void submit(TrackedPod& pod);

  cluster::Rules rules_;
  std::map<std::string, NodeObject> nodes_;
  std::map<std::string, TenantObject> tenants_;
  // By node and UID, and each one's node.
  std::unordered_map<std::string, std::map<std::string, Stranger>> strangers_;
  std::unordered_map<std::string, std::string> stranger_nodes_;
  std::map<PodKey, TrackedPod> pods_;
  std::unordered_map<std::string, PodKey> keys_;
  std::set<PodKey> pending_;
  std::map<std::string, std::set<PodKey>> gangs_;
  uint64_t next_key_ = 0;
  std::unique_ptr<Book> book_;
  bool has_changed_ = true;
  CardMeter meter_;
};

}  // namespace rateio::kube
