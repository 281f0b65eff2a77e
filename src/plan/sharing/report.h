#pragma once

#include "plan/sharing/comparison.h"

namespace rateio::plan::sharing {

// `detailed` is the option whose models are listed, if any.
std::string to_text(const Problem& problem, const Comparison& comparison, const Option* detailed);
std::string to_json(const Problem& problem, const Comparison& comparison);

}  // namespace rateio::plan::sharing
