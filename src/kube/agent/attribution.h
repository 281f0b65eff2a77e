// Puts what runs on the cards down to pods, and finds what Rateio did not assign.
#pragma once

#include <deque>

#include "device/cuda/boards.h"
#include "kube/agent/origin.h"
#include "kube/agent/pod.h"
#include "kube/plugin/plugin.h"

namespace rateio::kube::agent {

// By PID. A process whose cgroup could not be read has none.
using Origins = std::map<uint32_t, Origin>;

// The processes on one card of one container, or outside pods of one command.
struct Use {
  enum class Kind : uint8_t { kAssigned, kForeign, kUnknown, kMpsServer, kLeaving };

  std::string card;
  Kind kind = Kind::kUnknown;
  // These point into the pods. A container is not known until the pod's status names it.
  const LocalPod* pod = nullptr;
  const LocalContainer* container = nullptr;
  const Grant* grant = nullptr;
  // Only without a pod.
  std::string command;
  std::vector<uint32_t> pids;
  std::vector<uint32_t> mps_clients;
  // Each is known only if it is for every process.
  std::optional<Bytes> memory = Bytes();
  std::optional<double> sm = 0;

  // Whether only the agent holds it to its memory. MPS caps each process, and only its clients.
  bool needs_policing() const;
  // "container "main" of pod team/train-0" or "process "python" (pid 12)".
  std::string title() const;
};

std::vector<Use> attribute(const device::Board& board, const Origins& origins, const Pods& pods);

// Knows one card's processes that were assigned a moment ago. A process outlasts a pod that is
// deleted by force, an MPS server its last client, and under cgroup v1 one that is exiting shows no
// pod. Were they foreign, the scheduler would give up the place that it has made for a waiting
// pod, and evict others for another.
class Leavers {
 public:
  static constexpr int kIntervalsToLeave = 6;

  // Changes the kind of such uses. `has_daemon` is whether the agent runs MPS on the card.
  void excuse(std::span<Use> uses, bool has_daemon, Time now, Duration interval);

 private:
  // By PID, when it was last seen with its pod.
  std::map<uint32_t, Time> assigned_;
};

// What is taken of a card beyond its assignments. `uses` are that card's.
Bytes foreign_memory(const device::Board& board, std::span<const Use> uses, const Pods& pods);

// Whether the kubelet has given this card, or a share of it, to a pod through another plugin.
bool is_held(const Holding& holding, const device::Board& board, const Pods& pods);

// Steadies a card's foreign memory, so that its node is not written at every reading.
class ForeignGauge {
 public:
  // Less than the floor is none: a display server takes so much of an idle card.
  static constexpr uint32_t kFloorMib = 64;
  static constexpr uint32_t kStepMib = 256;
  static constexpr int kIntervalsToFall = 12;
  static constexpr int kIntervalsToClear = 2;

  // It rises at once, and falls only to what has been the most for a while.
  uint32_t note(Bytes measured, Time now, Duration interval);

 private:
  // From the oldest and largest, each with when it was last seen.
  std::deque<std::pair<uint32_t, Time>> peaks_;
};

}  // namespace rateio::kube::agent
