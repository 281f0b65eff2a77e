// Says whether a pod could ever run, given the nodes and the tenants.
#pragma once

#include <memory>

#include "kube/objects/node.h"
#include "kube/objects/request.h"
#include "kube/objects/tenant.h"
#include "kube/scheduler/rules.h"

namespace rateio::kube {

// One thread at a time may use it. Making one costs a few milliseconds for each thousand nodes.
class Vetting {
 public:
  Vetting(std::span<const NodeObject> nodes, std::span<const TenantObject> tenants,
          const Rules& rules);
  Vetting(Vetting&&) noexcept;
  Vetting& operator=(Vetting&&) noexcept;
  ~Vetting();

  // The class of a pod in that namespace. An error, a predicate of the pod, says that the namespace
  // has no tenant or that the class is not permitted.
  Result<Class> class_of(std::string_view space, std::optional<Class> asked) const;

  // Refuses, with a predicate of the pod, what would not fit even an empty cluster or is larger
  // than its tenant's limit. Taints and affinity play no part, since they may change.
  Result<> check(std::string_view space, const Request& request);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::kube
