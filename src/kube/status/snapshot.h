// The cluster as the API has it now, for `rateio status`. It needs no running scheduler.
#pragma once

#include "kube/client/client.h"
#include "kube/objects/pod.h"
#include "kube/objects/tenant.h"
#include "kube/scheduler/rules.h"

namespace rateio::kube::status {

struct PodEvent {
  // Since 1970.
  Duration time{};
  std::string reason;
  std::string message;
};

struct Snapshot {
  Time now;
  Rules rules;
  // Who holds the scheduler's Lease and when it renewed that, where it could be read.
  std::optional<std::string> leader;
  Duration renewed{};
  std::vector<NodeObject> nodes;
  std::vector<TenantObject> tenants;
  std::vector<PodObject> pods;
  // The pod that was asked about, and its latest events.
  std::optional<PodObject> subject;
  std::vector<PodEvent> events;
  std::vector<std::string> warnings;
};

// Without `rules` it looks for the scheduler's config in the cluster. `pod` needs no UID.
Result<Snapshot> take_snapshot(Client& client, const std::optional<Rules>& rules,
                               const std::optional<PodName>& pod);

}  // namespace rateio::kube::status
