#pragma once

#include <stop_token>

#include "engine/model_loader.h"

namespace rateio::engine {

// Runs the samples of the config's model_warmup as clients' requests would run, and fails if one
// does. Blocks. A sample for which there is no memory just now is passed over, with a warning.
Result<> warm_up(const LoadOrder& order, const LoadedModel& model, const std::stop_token& stop);

}  // namespace rateio::engine
