// Joining requests along the first axis, and parting their answers again.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace rateio::backend {

// A request's inputs, or its outputs, in the model's order.
using Tensors = std::vector<Tensor>;

using RunModel = std::function<Result<Tensors>(const Tensors&)>;

// Runs `members` as one, and returns each one's outputs. A single member goes through untouched.
// Several must agree in all but their first dimension, and get back as many rows as they sent.
Result<std::vector<Tensors>> run_batch(std::span<const Tensors* const> members,
                                       const RunModel& run);

}  // namespace rateio::backend
