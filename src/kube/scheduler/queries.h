// The objects that a planner must be shown.
#pragma once

#include "kube/client/client.h"
#include "kube/objects/names.h"

namespace rateio::kube {

inline Query nodes_query() { return {"/api/v1/nodes", std::string(kShareLabel) + "=true"}; }
inline Query tenants_query() { return {std::string(kTenantsPath)}; }
// Those of all schedulers, for their CPU and memory.
inline Query pods_query() {
  return {"/api/v1/pods", "", "status.phase!=Succeeded,status.phase!=Failed"};
}
inline Query finishers_query() {
  return {"/api/v1/pods", "",
          "status.phase=Succeeded,spec.schedulerName=" + std::string(kSchedulerName)};
}

}  // namespace rateio::kube
