// The planner's orders as calls of the API, and the replies as outcomes.
#pragma once

#include "kube/client/client.h"
#include "kube/scheduler/orders.h"

namespace rateio::kube {

// `stamp` differs from every earlier one.
Call call_for(const Patch& patch, std::string_view stamp);
Call call_for(const Bind& bind);
Call call_for(const WantInstances& want);
Call call_for(const TenantStatus& status);
// `time` is since 1970.
Call call_for(const Note& note, Duration time);
Call eviction_call(const Eviction::Victim& victim, bool is_dry_run);

// Of a call about that pod.
Outcome outcome_of(const Reply& reply, const PodName& pod);

// The victims that a disruption budget would not let go together, though it might each alone, by
// their places in the list. `budgets` are those of their namespaces.
std::map<size_t, std::string> beyond_budgets(const Eviction& eviction,
                                             std::span<const Json> budgets);

}  // namespace rateio::kube
