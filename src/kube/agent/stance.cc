#include "kube/agent/stance.h"

#include <algorithm>

#include "kube/objects/names.h"

namespace rateio::kube::agent {
namespace {

// NVIDIA's, GKE's and HAMi's, then Volcano's and Alibaba's.
constexpr auto kRivalResources =
    std::to_array<std::string_view>({"nvidia.com/gpu", "nvidia.com/mig-", "volcano.sh/vgpu-",
                                     "volcano.sh/gpu-", "aliyun.com/gpu-"});

}  // namespace

std::string_view OwnNode::annotation(std::string_view key) const {
  const auto found = annotations.find(key);
  return found == annotations.end() ? std::string_view() : found->second;
}

bool OwnNode::has_opted_in() const {
  const auto label = labels.find(kShareLabel);
  return label != labels.end() && label->second == "true";
}

std::string OwnNode::paused_by() const {
  for (const auto& [key, value] : labels) {
    // So the GPU Operator stops its own parts, to upgrade the driver or change the MIG mode.
    const bool by_operator =
        key.starts_with("nvidia.com/gpu.deploy.") && value.contains("paused-for-");
    if (by_operator || (key == kPauseLabel && value == "true")) return key;
  }
  return "";
}

OwnNode read_own_node(Field node) {
  const Field metadata = node["metadata"];
  OwnNode read{metadata["uid"].string(), metadata["labels"].text_map(),
               metadata["annotations"].text_map()};
  std::erase_if(read.annotations, [](const auto& entry) {
    return !entry.first.starts_with("rateio.dev/") && !entry.first.ends_with("/feature-labels");
  });
  for (const auto& offer : node["status"]["allocatable"].members()) {
    const std::string_view resource = offer.first;
    const auto is_it = [&](std::string_view prefix) { return resource.starts_with(prefix); };
    if (std::ranges::any_of(kRivalResources, is_it) && read_millis(offer.second).value_or(0) > 0) {
      read.rival_resource = resource;
      break;
    }
  }
  return read;
}

Stance take_stance(const OwnNode& node, const std::optional<std::string>& rival, Duties duties) {
  Stance stance;
  if (!node.has_opted_in()) {
    stance.refusal = "the node has not opted in";
    // A pod's annotation alone must not bring the agent onto a node that it never served.
    if (!node.annotations.contains(kInventoryAnnotation)) return stance;
  } else if (const std::string label = node.paused_by(); !label.empty()) {
    stance.refusal = "it is paused by the label " + label;
  } else if (rival) {
    stance.refusal = *rival;
  } else if (!node.rival_resource.empty()) {
    stance.refusal = "another GPU plugin offers " + node.rival_resource;
  }
  stance.reports = node.has_opted_in() || duties.has_assigned_pods || duties.has_leftovers;
  stance.serves_kubelet = stance.refusal.empty() || duties.has_assigned_pods;
  return stance;
}

}  // namespace rateio::kube::agent
