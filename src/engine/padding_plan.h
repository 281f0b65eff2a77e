#pragma once

#include "backend/padding.h"
#include "base/signature.h"
#include "config/config.h"

namespace rateio::engine {

// Fits a `pad` section to the model's tensors. Fails on a name, an axis or a value that cannot be.
Result<backend::Padding> plan_padding(const config::Padding& wanted, const Signature& signature);

}  // namespace rateio::engine
