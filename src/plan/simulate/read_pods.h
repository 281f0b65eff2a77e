#pragma once

#include "plan/simulate/read_nodes.h"
#include "plan/simulate/scenario.h"

namespace rateio::plan::simulate {

struct PodReading {
  const NodeList* nodes = nullptr;
  // Those that a pod may name. With none, any name makes a tenant.
  std::vector<cluster::TenantSpec> tenants;
  // Empty for the usual.
  std::string tenant_column;
  bool reads_tenants = true;
  bool reads_times = false;
};

struct PodList {
  std::vector<cluster::Pod> pods;
  std::vector<Job> jobs;
  // Never empty.
  std::vector<cluster::TenantSpec> tenants;
  // Whether the file says whose each pod is. If not, all are the first tenant's.
  bool has_tenants = false;
  // Whether it speaks of classes or isolation, and not only of a trace's QoS.
  bool has_isolation = false;
  std::vector<std::string> warnings;
};

Result<PodList> parse_pods(std::string_view text, const std::string& file, PodReading reading);

}  // namespace rateio::plan::simulate
