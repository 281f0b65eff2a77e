// What the planner wants done on the API, and what it answers kube-scheduler.
#pragma once

#include <variant>

#include "kube/scheduler/tracked_pod.h"

namespace rateio::kube {

// Lifts our gate, or else stamps the pod. Either wakes kube-scheduler, and voids any binding that
// was sent before. The outcome goes to Planner::patched().
struct Patch {
  PodName pod;
  bool lifts_gate = false;
};

// It must fail unless the pod is still of that version. The outcome goes to Planner::bound().
struct Bind {
  PodName pod;
  std::string version;
  Place place;
};

// All of them, or as far as can be told beforehand none. The outcomes go to Planner::evicted().
struct Eviction {
  struct Victim {
    PodName pod;
    TextMap labels;
    // In place of its own.
    std::optional<std::chrono::seconds> grace;
    // For an event on the pod, once it is evicted.
    std::string reason;
    std::string message;
    // A disruption budget counts only pods that are ready, and not on their way out.
    bool is_healthy = true;
  };

  std::vector<Victim> victims;
};

// A node's kInstancesAnnotation. The outcome goes to Planner::wrote_instances().
struct WantInstances {
  std::string node;
  std::string text;
};

// The outcome goes to Planner::wrote_status().
struct TenantStatus {
  std::string tenant;
  Json status;
};

// An event on a pod.
struct Note {
  PodName pod;
  bool is_warning = false;
  std::string reason;
  std::string message;
};

// To a call of `bind`. No error is a success.
struct Answer {
  Ticket ticket{};
  std::string error;
};

using Order = std::variant<Patch, Bind, Eviction, WantInstances, TenantStatus, Note, Answer>;

// The API server drops any call that has taken a minute.
inline constexpr Duration kLongestCall = std::chrono::seconds(65);

struct Outcome {
  enum class Kind : uint8_t {
    kDone,
    // The object is no more.
    kGone,
    kRefused,
    // It may have taken effect, or may yet.
    kUnsure,
    // It was not tried, since another of its eviction was refused.
    kUntried,
  };

  Kind kind = Kind::kDone;
  std::string message;
};

// To a call of `filter`: the one node, or else why there is none.
struct FilterAnswer {
  std::string node;
  // kube-scheduler asks again after an error, and otherwise waits to be woken.
  std::string error;
};

// Why all nodes fail for a pod with no place, as kube-scheduler repeats in its conditions.
inline constexpr std::string_view kNotItsTurn = "waits for Rateio (see its Waiting events)";

}  // namespace rateio::kube
