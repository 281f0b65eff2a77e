#include "config/billing.h"

namespace rateio::config {

// PLACEHOLDER
Result<Billing> read_billing(const Setting* /*section*/) { return Billing{}; }

}  // namespace rateio::config
