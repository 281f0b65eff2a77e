#include "kube/objects/node.h"

#include <algorithm>

#include "kube/objects/names.h"

namespace rateio::kube {

bool NodeObject::has_opted_in() const {
  const auto label = labels.find(kShareLabel);
  return label != labels.end() && label->second == "true";
}

std::string NodeObject::closed_because() const {
  if (!has_opted_in()) return "it has not opted in";
  if (!unreadable.empty()) return "its inventory " + unreadable;
  if (!inventory) return "no agent has reported its cards";
  if (!inventory->refusal.empty()) return "its agent refuses it: " + inventory->refusal;
  if (!has_slots && !inventory->cards.empty()) return "its agent is not serving the kubelet";
  return "";
}

NodeObject read_node(Field node) {
  const Field metadata = node["metadata"];
  NodeObject read{metadata["name"].string(), metadata["labels"].text_map()};
  for (const Field taint : node["spec"]["taints"].items()) {
    if (taint["effect"].text() == "PreferNoSchedule") continue;
    read.taints.emplace_back(taint["key"].string(), taint["value"].string(),
                             taint["effect"].string());
  }
  const Taint cordon{"node.kubernetes.io/unschedulable", "", "NoSchedule"};
  if (node["spec"]["unschedulable"].is_true() && !std::ranges::contains(read.taints, cordon)) {
    read.taints.push_back(cordon);
  }
  const auto allocatable = [&](std::string_view resource, int64_t unit) {
    const int64_t millis = read_millis(node["status"]["allocatable"][resource]).value_or(0);
    return static_cast<uint32_t>(std::min<int64_t>(millis / unit, INT32_MAX));
  };
  read.cpu_milli = allocatable("cpu", 1);
  read.host_mib = allocatable("memory", int64_t{1000} << 20);
  read.has_slots = allocatable(kCardsLimit, 1000) > 0;
  if (const Field text = metadata["annotations"][kInventoryAnnotation]) {
    if (Result<Inventory> inventory = decode_inventory(text.text())) {
      read.inventory = std::move(*inventory);
    } else {
      read.unreadable = inventory.error().message;
    }
  }
  read.wanted = metadata["annotations"][kInstancesAnnotation].text();
  return read;
}

}  // namespace rateio::kube
