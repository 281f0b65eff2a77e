// Between the shapes that clients use and those that a model has. No tensor's bytes move.
#pragma once

#include "backend/batch.h"
#include "config/triton/options.h"

namespace rateio::engine {

// Those that the config asks for, and one for each scalar of the model that it declares as [1].
config::Reshapes plan_reshapes(const Signature& model, const config::TritonConfig& declared);

// `to`, with the sizes that `shape` has where `from` has kDynamic. Requires the rank of `from`.
Shape reshaped(const Shape& shape, const Shape& from, Shape to);

// Requires inputs that arrange_inputs() has passed, alone or joined.
backend::Tensors reshape_inputs(const config::Reshapes& reshapes, backend::Tensors inputs);

// Fails where an output has neither of the shapes that the config gives it.
Result<backend::Tensors> reshape_outputs(const config::Reshapes& reshapes,
                                         backend::Tensors outputs);

}  // namespace rateio::engine
