// Triton's classification extension: an output's highest values as "VALUE:INDEX[:LABEL]".
#pragma once

#include <span>
#include <string>

#include "base/signature.h"

namespace rateio::api::kserve {

// Whether an output has values to rank, which is known before the model runs.
Result<> check_classifiable(const TensorSpec& output);

// A BYTES tensor of shape [count], or [rows, count] with `has_rows`, where `count` is at most the
// elements in a row. Equal values go by index, and NaN goes last. Requires check_classifiable().
Result<Tensor> classify(const Tensor& output, uint64_t count, bool has_rows,
                        std::span<const std::string> labels);

}  // namespace rateio::api::kserve
