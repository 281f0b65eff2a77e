// The files that put the advice into effect on Kubernetes.
#pragma once

#include "plan/advise/advice.h"

namespace rateio::plan::advise {

struct Manifest {
  // Relative, and made only of names that Kubernetes takes.
  std::string path;
  std::string text;
};

enum class Patching : uint8_t {
  // apply.sh patches it.
  kScript,
  // Its pods cannot be changed, so whatever makes them must be.
  kByHand,
  // It is excluded, or a card.
  kNone,
  // The metrics lack its container's name, or have a name that Kubernetes would refuse.
  kUnnamed,
};

Patching patching_of(const Workload& workload, const Verdict& verdict);

// tenants.yaml, patches/, by-hand/ and apply.sh. None where the metrics name no namespace.
std::vector<Manifest> make_manifests(const Advice& advice);

}  // namespace rateio::plan::advise
