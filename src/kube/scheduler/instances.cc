#include "kube/scheduler/instances.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::kube {
namespace {

Instance instance_for(const TrackedPod& pod, const ContainerCards& cards, const Grant& grant) {
  return {grant.uuid, grant.mig->profile, grant.mig->start, pod.object.id.uid, cards.container};
}

}  // namespace

void InstanceLists::add(const TrackedPod& pod) {
  std::vector<Instance> instances;
  for (const ContainerCards& cards : pod.place.cards) {
    for (const Grant& grant : cards.grants) {
      if (grant.mig) instances.push_back(instance_for(pod, cards, grant));
    }
  }
  if (instances.empty()) return;
  wanted_[pod.place.node][pod.key] = std::move(instances);
  doubt(pod.place.node);
}

void InstanceLists::remove(const TrackedPod& pod) {
  const auto node = wanted_.find(pod.place.node);
  if (node == wanted_.end() || node->second.erase(pod.key) == 0) return;
  if (node->second.empty()) wanted_.erase(node);
  doubt(pod.place.node);
}

void InstanceLists::wrote(const std::string& node, bool succeeded, Time now) {
  busy_.erase(node);
  if (succeeded) return;
  busy_[node] = now + std::chrono::seconds(1);
  doubt(node);
}

void InstanceLists::write(const Mirror& mirror, Time now, std::vector<Order>& orders) {
  std::erase_if(busy_, [&](const auto& node) { return node.second <= now; });
  std::erase_if(doubtful_, [&](const std::string& name) {
    if (busy_.contains(name)) return false;
    const auto node = mirror.nodes().find(name);
    if (node == mirror.nodes().end()) return true;
    std::vector<Instance> all;
    if (const auto pods = wanted_.find(name); pods != wanted_.end()) {
      for (const auto& [key, own] : pods->second) all.insert(all.end(), own.begin(), own.end());
    }
    std::ranges::sort(all);
    // Where the watch lags behind an earlier write, its event brings the node here again.
    if (decode_instances(node->second.wanted).value_or(std::vector<Instance>(1)) != all) {
      orders.emplace_back(WantInstances{name, encode(all)});
      busy_[name] = kNever;
    }
    return true;
  });
}

Result<bool> collect_instances(TrackedPod& pod, const Inventory& inventory) {
  bool has_all = true;
  for (ContainerCards& cards : pod.place.cards) {
    for (Grant& grant : cards.grants) {
      if (!grant.mig) continue;
      const Instance wanted = instance_for(pod, cards, grant);
      const auto cut = std::ranges::find_if(
          inventory.instances, [&](const Instance& each) { return each.answers(wanted); });
      const bool is_answered = cut != inventory.instances.end();
      if (is_answered && !cut->problem.empty()) {
        return fail(Code::kUnavailable, "its MIG instance could not be cut: {}",
                    printable(cut->problem));
      }
      grant.mig->uuid = is_answered ? cut->uuid : "";
      has_all = has_all && !grant.mig->uuid.empty();
    }
  }
  return has_all;
}

}  // namespace rateio::kube
