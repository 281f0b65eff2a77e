#include "config/tracing.h"

namespace rateio::config {

// PLACEHOLDER
Result<Tracing> read_tracing(const Setting& /*section*/) { return Tracing{}; }

}  // namespace rateio::config
