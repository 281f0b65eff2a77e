// What an agent says of its node's cards, and the MIG instances that the scheduler asks it for.
// Both are annotations of the node.
#pragma once

#include "cluster/topology.h"
#include "kube/objects/field.h"

namespace rateio::kube {

// No node has so many pods, so slots never run out before cards do.
inline constexpr uint32_t kSlotsPerCard = 256;

// Without those that only add media engines.
struct Profile {
  std::string name;
  uint32_t compute_slices = 1;
  uint32_t memory_slices = 1;
  // A bit for each memory slice at which an instance may start.
  uint32_t starts = 1;
  uint32_t mib = 0;

  friend auto operator<=>(const Profile&, const Profile&) = default;
};

struct CardReport {
  std::string uuid;
  // What pods and quotas call it, such as "A100-80GB".
  std::string model;
  // What can be given out, which is less what the driver keeps.
  uint32_t mib = 0;
  // Why it must get no more pods. Empty while it is healthy.
  std::string problem;
  // From the smallest to the whole card. Empty unless it is in MIG mode.
  std::vector<Profile> profiles;
  // Taken by what Rateio did not assign: memory, or in MIG mode a bit for each memory slice.
  uint32_t foreign_mib = 0;
  uint8_t foreign_slices = 0;

  friend bool operator==(const CardReport&, const CardReport&) = default;
};

// One is cut for one container of one pod, and never passes to another.
struct Instance {
  // The UUID of its card.
  std::string card;
  // Such as "1g.10gb" or "1g.10gb+me".
  std::string profile;
  uint32_t start = 0;
  // The pod's UID.
  std::string pod;
  std::string container;
  // The agent's answer: the UUID of its MIG device, or why it cannot be cut.
  std::string uuid;
  std::string problem;

  // Whether both are the same but for the answer.
  bool answers(const Instance& wanted) const;
  friend auto operator<=>(const Instance&, const Instance&) = default;
};

struct Inventory {
  // Why the agent only observes. Empty while it serves.
  std::string refusal;
  std::string driver;
  // A card that is lost stays, with a problem.
  std::vector<CardReport> cards;
  cluster::Topology topology;
  std::vector<Instance> instances;

  friend bool operator==(const Inventory&, const Inventory&) = default;
};

std::string encode(const Inventory& inventory);
std::string encode(std::span<const Instance> instances);

// What these accept, the cluster's scheduler can work with. An error is a predicate.
Result<Inventory> decode_inventory(std::string_view text);
// No text is no instances.
Result<std::vector<Instance>> decode_instances(std::string_view text);

}  // namespace rateio::kube
