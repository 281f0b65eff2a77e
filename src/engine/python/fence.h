// What a sandboxed tenant's Python model may read.
#pragma once

#include "config/config.h"

namespace rateio::engine::python {

// Gives each sandboxed Python entry its fence, or else a problem that says what to change.
void fence_in(config::Config& config);

}  // namespace rateio::engine::python
