// What becomes of a pod that is sent to the API server. Nothing here does I/O.
#pragma once

#include "kube/scheduler/vetting.h"

namespace rateio::kube {

// What the chart gives to pods.
struct PodDefaults {
  std::string runtime_class;
  Json::Array tolerations;
};

// What a pod is judged against.
struct Terms {
  Vetting& vetting;
  const Rules& rules;
  const PodDefaults& defaults;
};

struct Verdict {
  // The pod as it is to be stored. Null if it is refused.
  Json pod;
  std::vector<std::string> warnings;
  // A predicate of the pod.
  std::string refusal;
  // Whether other nodes or tenants might have let it in.
  bool blames_cluster = false;
};

// A new pod in that namespace. One that it has admitted, it admits again with no change.
Verdict admit_pod(Json pod, std::string_view space, const Terms& terms);

// The verdict that a workload's pods would get. Requests that it leaves out are its limits.
Verdict admit_template(Json pod, std::string_view space, const Terms& terms);

// An update of one of Rateio's pods, with the rewriting put back where the pod's own manifest has
// undone it. Any real change is left for the API server to judge.
Json keep_rewriting(Json pod, Field before, const PodDefaults& defaults);

// Hides the cards from ephemeral containers that were not there before.
Verdict admit_debugger(Json pod, Field before);

}  // namespace rateio::kube
