// What Rateio reads of a Tenant.
#pragma once

#include "cluster/tenants.h"
#include "kube/objects/field.h"

namespace rateio::kube {

struct TenantObject {
  std::string name;
  // Since 1970. Of two that list one namespace, the older has it.
  Duration created{};
  int64_t generation = 0;
  std::string parent;
  std::vector<std::string> namespaces;
  // Not empty.
  std::vector<Class> classes;
  uint32_t weight = 1;
  std::vector<cluster::Quota> quotas;
  // What is wrong with it taken alone, as a predicate.
  std::string problem;

  friend bool operator==(const TenantObject&, const TenantObject&) = default;
};

TenantObject read_tenant(Field tenant);

}  // namespace rateio::kube
