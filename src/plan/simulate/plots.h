#pragma once

#include "load/plot.h"
#include "plan/simulate/study.h"

namespace rateio::plan::simulate {

// Each has a line for each policy.
std::vector<load::Plot> plots_of(const Study& study);

}  // namespace rateio::plan::simulate
