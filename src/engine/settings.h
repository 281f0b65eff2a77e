// The config, in the terms of the pool and of the metrics.
#pragma once

#include "engine/catalog.h"
#include "pool/settings.h"
#include "telemetry/metrics.h"

namespace rateio::engine {

pool::Configured settings_of(const Catalog& catalog, const std::vector<device::Device>& devices);

telemetry::Names names_of(const config::Config& config, const std::vector<device::Device>& devices);

// Triton's priority as the pool's. A request with none goes after those with 1, and before the
// rest.
uint8_t rank_of_priority(uint64_t priority);

}  // namespace rateio::engine
