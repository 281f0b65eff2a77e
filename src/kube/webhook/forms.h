// Rewrites a request in NVIDIA's, HAMi's, KAI's or Volcano's form into Rateio's own.
#pragma once

#include "base/work_class.h"
#include "kube/objects/field.h"

namespace rateio::kube {

// What the other form said that the rewritten pod does not.
struct Translation {
  // It asked for a share in a form whose users count on the memory being capped.
  bool needs_cap = false;
  // What its priority class stands for.
  std::optional<Class> rank;
  std::vector<std::string> warnings;
};

// A pod that has been rewritten stays as it is. An error is a predicate of the pod, which is then
// left part-way.
Result<Translation> translate(Json& pod);

}  // namespace rateio::kube
