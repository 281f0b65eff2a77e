#pragma once

#include <optional>
#include <string>

#include "backend/batch.h"
#include "base/signature.h"

namespace rateio::backend {

// Why the shapes alone rule batching out, if they do.
std::optional<std::string> why_no_batch_axis(const Signature& signature);

// Runs made-up rows alone and together, and says why batching is unsafe unless the answers agree.
// Floats agree within `tolerance` of the answer's largest value. Each choice of optional inputs
// is tried. Requires a batch axis.
std::optional<std::string> why_rows_are_not_independent(const Signature& signature,
                                                        const RunModel& run, double tolerance);

}  // namespace rateio::backend
