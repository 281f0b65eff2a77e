// The keys that say when models are in memory.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// Every size of memory or of a cache is below this.
inline constexpr Bytes kMemoryBound = mebibytes(uint64_t{1} << 30);

// Reads the top-level `loading` section, if there is one. Requires the config's models, and gives
// each that has no `load` or `unload_after` of its own the default.
Result<> read_loading(const Setting* section, Config& config);

// Reads a model's `load` and `unload_after`.
Result<> read_residency(const Section& keys, Model& model);

}  // namespace rateio::config
