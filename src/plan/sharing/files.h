// A plan as the files that carry it out.
#pragma once

#include "plan/sharing/option.h"

namespace rateio::plan::sharing {

// For the pool, and for any plan on CPUs: a rateio.yaml for each server.
Result<std::vector<std::string>> pool_configs(const Problem& problem, const Option& option,
                                              std::vector<std::string>& warnings);

// For any other: a Deployment of `image` for each kind of replica, and a Service for each model.
std::string manifests(const Problem& problem, const Option& option, std::string_view image);

}  // namespace rateio::plan::sharing
