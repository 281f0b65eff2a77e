#pragma once

#include "plan/sharing/comparison.h"

namespace rateio::plan::sharing {

std::string to_text(const Problem& problem, const Comparison& comparison,
                    const std::optional<Remainder>& rest);
std::string to_json(const Problem& problem, const Comparison& comparison,
                    const std::optional<Remainder>& rest);

}  // namespace rateio::plan::sharing
