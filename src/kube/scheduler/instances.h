// Keeps each node's list of wanted MIG instances equal to what its pods have been given.
#pragma once

#include "kube/scheduler/mirror.h"
#include "kube/scheduler/orders.h"

namespace rateio::kube {

class InstanceLists {
 public:
  // Each after a pod has got or lost its place.
  void add(const TrackedPod& pod);
  void remove(const TrackedPod& pod);
  // After the node has changed.
  void doubt(const std::string& node) { doubtful_.insert(node); }
  void wrote(const std::string& node, bool succeeded, Time now);

  // One write at a time for a node, so that none overtakes another.
  void write(const Mirror& mirror, Time now, std::vector<Order>& orders);

 private:
  std::map<std::string, std::map<PodKey, std::vector<Instance>>> wanted_;
  std::set<std::string> doubtful_;
  // The nodes that are not to be written before then.
  std::map<std::string, Time> busy_;
};

// Puts the UUIDs of the instances that have been cut for the pod into its place. Returns whether it
// has all, or the agent's word on one that cannot be cut.
Result<bool> collect_instances(TrackedPod& pod, const Inventory& inventory);

}  // namespace rateio::kube
