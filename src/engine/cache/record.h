// What the graph cache remembers of a model, and under which keys.
#pragma once

#include <optional>
#include <string>

#include "config/triton/options.h"
#include "engine/cache/graph_cache.h"
#include "engine/inspection.h"

namespace rateio::engine {

// A model's files as they are now.
struct ModelIdentity {
  // Changes with any of them, and costs no reading.
  std::string key;
  Bytes size;
};

Result<ModelIdentity> identify(const ModelFiles& files);

// The digest of the files' content, if they have been read since they last changed.
std::optional<std::string> known_digest(const GraphCache& cache, const ModelIdentity& identity);

// The same, reading them if need be.
Result<std::string> find_digest(const GraphCache& cache, const ModelFiles& files,
                                const ModelIdentity& identity, const std::stop_token& stop);

// For a graph and its Record. It covers the runtime, the device's kind, the tuning and the
// cache's format.
std::string graph_key(std::string_view digest, const device::Device& device,
                      const config::Tuning& tuning = {});

inline constexpr size_t kMostWorkingSamples = 32;

struct Record {
  // `load_peak` is that of a load from the cached graph.
  pool::Footprint footprint;
  // The runtime cannot read back what it saves of this model, so every load is from its file.
  bool uncacheable = false;
};

// Nothing unless it is well formed and its numbers are within reason.
std::optional<Record> read_record(const GraphCache& cache, const std::string& key);
void write_record(const GraphCache& cache, const std::string& key, const Record& record);

}  // namespace rateio::engine
