// The keys that only a language model has.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

inline constexpr uint32_t kShortestContext = 8;
// In a sequence, and in a KV cache.
inline constexpr uint32_t kMostTokens = 1 << 24;
// libllama's limit.
inline constexpr uint32_t kMostSequences = 256;
inline constexpr uint32_t kDefaultSequences = 32;

Result<Language::CacheType> read_cache_type(const Setting& setting);
std::string_view to_string(Language::CacheType type);

// Call it once the model has its source and its other settings. Refuses these keys for ONNX.
Result<> read_language(const Section& keys, Model& model);

}  // namespace rateio::config
