#pragma once

#include <optional>
#include <string>

#include "backend/batch.h"
#include "base/signature.h"

namespace rateio::backend {

// Runs made-up rows of several lengths alone and padded together, and says why padding is unsafe
// unless the answers agree. Requires rows that are independent.
std::optional<std::string> why_padding_is_unsafe(const Signature& signature, const Padding& padding,
                                                 const RunModel& run, double tolerance);

}  // namespace rateio::backend
