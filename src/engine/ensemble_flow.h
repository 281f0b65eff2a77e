// One request's way through a Triton ensemble.
#pragma once

#include "engine/catalog.h"
#include "engine/flow.h"

namespace rateio::engine {

// Chooses each step's version, and leaves out the steps that no `wanted` output depends on.
// `step` describes the arranged `inputs`, and `wanted` are indexes of outputs. The reply has every
// output in its place, but the others are empty.
Result<std::shared_ptr<Flow>> make_ensemble_flow(std::shared_ptr<const Catalog> catalog,
                                                 TenantId tenant, const pool::Step& step,
                                                 backend::Tensors inputs,
                                                 std::span<const size_t> wanted);

}  // namespace rateio::engine
