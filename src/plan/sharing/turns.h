#pragma once

#include <span>

#include "plan/sharing/option.h"

namespace rateio::plan::sharing {

// For time-slicing and the pool, where models take turns on whole cards. What they cost each other
// shows only in simulation, so the plan is searched for, and is not proven the smallest. Each
// service is planned for its entry of `loads` times its rate.
Option plan_turns(const Problem& problem, Strategy strategy, std::span<const double> loads);

// Requests a second, in the services' mix, that one device of the pool serves within every SLO.
double highest_pool_rate(const Problem& problem);

}  // namespace rateio::plan::sharing
