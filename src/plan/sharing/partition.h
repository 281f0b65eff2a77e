#pragma once

#include <span>

#include "plan/sharing/option.h"

namespace rateio::plan::sharing {

// For dedicated cards, MPS and MIG, where each replica has a part of a card to itself. Each service
// is planned for its entry of `loads` times its rate.
Option plan_partition(const Problem& problem, Strategy strategy, std::span<const double> loads);

}  // namespace rateio::plan::sharing
