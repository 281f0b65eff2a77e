#pragma once

#include "base/tensor.h"

namespace rateio::backend {

// Whether a batched answer is the one given alone. Floats may differ by `tolerance` times the lone
// answer's largest value; everything else must be equal.
bool agree(const Tensor& alone, const Tensor& batched, double tolerance);

}  // namespace rateio::backend
