// Decides whether a container may start, and on what.
#pragma once

#include "kube/agent/attribution.h"
#include "kube/objects/inventory.h"

namespace rateio::kube::agent {

// One of a container's grants, found on this node. It points into the boards.
struct Seat {
  const device::Board* board = nullptr;
  const device::MigInstance* instance = nullptr;
};

// `ready` are the instances that the agent has cut. The error is kNotFound where the pod can never
// start, since its instance is gone.
Result<std::vector<Seat>> find_seats(const LocalPod& pod, const LocalContainer& container,
                                     std::span<const device::Board> boards,
                                     std::span<const Instance> ready);

// The scheduler has already given out what a leaving process holds. `uses` are one card's.
Result<> check_vacated(std::span<const Use> uses);

// An MPS server needs the card to itself. `uses` are that card's.
Result<> check_free_for_mps(const device::Board& board, std::span<const Use> uses);

// A daemon that serves one user at a time keeps the next one's programs waiting without a word.
Result<> check_one_user(const LocalPod& pod, const LocalContainer& container, const Pods& pods);

// The MPS clients of pods that the kubelet is about to kill. A client that dies with work in flight
// can bring down the others. `wall` is the time since 1970.
std::vector<uint32_t> doomed_clients(std::span<const Use> uses, Duration wall);

}  // namespace rateio::kube::agent
