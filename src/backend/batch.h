// Joining requests along the first axis, and parting their answers again.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/padding.h"
#include "base/tensor.h"

namespace rateio::backend {

// A request's inputs, or its outputs, in the model's order.
using Tensors = std::vector<Tensor>;

using RunModel = std::function<Result<Tensors>(const Tensors&)>;

// Padding may make an input of a batch this many times as large, or else this many bytes.
inline constexpr size_t kMostPaddedGrowth = 8;
inline constexpr size_t kAlwaysPaddedSize = size_t{1} << 20;

// Runs `members` as one, and returns each one's outputs. A single member goes through untouched.
// Several get back as many rows as they sent. They must have the same inputs, which agree in all
// but their first dimension and the axes that `padding` lists, or the batch fails before the model
// runs.
Result<std::vector<Tensors>> run_batch(std::span<const Tensors* const> members, const RunModel& run,
                                       const Padding* padding = nullptr);

}  // namespace rateio::backend
