// Whether models of known size can ever be in memory, as `rateio check` asks it.
#pragma once

#include <span>

#include "backend/llama/placement.h"
#include "config/config.h"
#include "engine/inspection.h"
#include "engine/permits.h"

namespace rateio::engine {

// Where a language model that is loaded on `device` may be, with the headroom left free.
std::vector<backend::llama::Site> sites_for(DeviceId device,
                                            std::span<const device::Device> devices,
                                            const Space& space);

// A sharded model always is.
bool is_pinned(const config::Config& config, const Permits& permits, size_t entry);

// By entry: why no eviction could make room for it, beside what is pinned and within its tenants'
// quotas. `sizes` is by entry too, and zero for one that cannot be loaded.
std::vector<std::optional<std::string>> find_misfits(const config::Config& config,
                                                     std::span<const device::Device> devices,
                                                     const Permits& permits,
                                                     std::span<const pool::Footprint> sizes);

}  // namespace rateio::engine
