// Adds workloads up: the cards of each model, and the quota of each tenant.
#pragma once

#include "plan/advise/advice.h"

namespace rateio::plan::advise {

// Requires the advice's census and verdicts.
std::vector<Need> count_needs(const Advice& advice, const Settings& settings);

// Also requires its needs. The guarantees of a model add up to no more than its cards afterwards.
std::vector<Quota> set_quotas(const Advice& advice, const Settings& settings);

}  // namespace rateio::plan::advise
