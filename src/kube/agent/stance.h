// Decides how much the agent does on its node.
#pragma once

#include "kube/objects/field.h"

namespace rateio::kube::agent {

// While it is "true" the agent lets go of the driver, so that a card can be reset.
inline constexpr std::string_view kPauseLabel = "rateio.dev/pause";
// The labels that the agent wrote, with commas between.
inline constexpr std::string_view kLabelsAnnotation = "rateio.dev/gpu-labels";

// What the agent reads of its Node.
struct OwnNode {
  std::string uid;
  TextMap labels;
  // Only Rateio's and Node Feature Discovery's.
  TextMap annotations;
  // Another GPU plugin's resource that the kubelet offers, if any.
  std::string rival_resource;

  std::string_view annotation(std::string_view key) const;
  bool has_opted_in() const;
  // The label that asks for the driver to be left alone, or nothing.
  std::string paused_by() const;
  friend bool operator==(const OwnNode&, const OwnNode&) = default;
};

OwnNode read_own_node(Field node);

struct Duties {
  bool has_assigned_pods = false;
  // MPS daemons or MIG instances of the agent's.
  bool has_leftovers = false;
};

struct Stance {
  // Why it takes no new pods. Empty while it does.
  std::string refusal;
  // Without this it writes nothing to the API, the cards or the disk, but to take back its marks.
  bool reports = false;
  // Containers need the plugin each time they start, so it outlasts a refusal while they do.
  bool serves_kubelet = false;

  friend bool operator==(const Stance&, const Stance&) = default;
};

// `rival` is what the kubelet's folder shows of another plugin.
Stance take_stance(const OwnNode& node, const std::optional<std::string>& rival, Duties duties);

}  // namespace rateio::kube::agent
