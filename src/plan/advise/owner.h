// What made a pod.
#pragma once

#include "plan/advise/history.h"

namespace rateio::plan::advise {

// The kind of a workload that is a card's use, where the metrics name no pod for it.
inline constexpr std::string_view kCardKind = "Card";

struct Owner {
  std::string space;
  std::string name;
  // As Kubernetes has it, or kCardKind.
  std::string kind;
  // It was read from a name, and may be wrong.
  bool is_guess = false;
};

// As the metrics tell, or else by the names that Kubernetes' controllers give their pods.
Owner owner_of(const Holder& holder);

}  // namespace rateio::plan::advise
