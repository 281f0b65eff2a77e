#include "config/tls.h"

namespace rateio::config {

// PLACEHOLDER
Result<Tls> read_tls(const Setting& /*section*/) { return Tls{}; }

}  // namespace rateio::config
