// Decides which MIG instances of one card to cut, finish and remove.
#pragma once

#include <set>

#include "device/cuda/boards.h"
#include "kube/agent/pod.h"
#include "kube/objects/inventory.h"

namespace rateio::kube::agent {

struct RecutInput {
  // Those that the agent cut, or was about to: a claim is saved before its instance is made.
  std::span<const Instance> claims;
  std::span<const Instance> wanted;
  std::span<const Tenancy> tenancies;
  // The ids of instances that could not be removed.
  std::set<uint32_t> stuck;
};

struct Recut {
  struct Refusal {
    Instance wanted;
    std::string problem;
    // What is in the way is the agent's own, and no longer wanted.
    bool may_pass = false;
  };

  // Of the instances that exist, with their UUIDs once they have them.
  std::vector<Instance> claims;
  // Those of them that a pod has or may get.
  std::vector<Instance> ready;
  // By id.
  std::vector<uint32_t> to_remove;
  std::vector<std::pair<uint32_t, Instance>> to_complete;
  // Their slices are free now. One that waits for a removal is in no list.
  std::vector<Instance> to_cut;
  std::vector<Refusal> refusals;
  // Under instances that others cut, and under the agent's that outlive their pods.
  uint8_t foreign_slices = 0;
};

// What is in `input` of other cards is passed over.
Recut plan_recut(const device::Board& board, const RecutInput& input);

const device::InstanceProfile* find_profile(const device::Board& board, std::string_view name);

}  // namespace rateio::kube::agent
