// What can be known of a model without loading it.
#pragma once

#include <filesystem>
#include <span>
#include <stop_token>
#include <vector>

#include "backend/llama/layout.h"
#include "config/config.h"
#include "config/recipe.h"
#include "device/device.h"
#include "pool/footprint.h"

namespace rateio::engine {

// Absolute paths on this machine.
struct ModelFiles {
  std::filesystem::path model;
  // In the model's folder, or below it.
  std::vector<std::filesystem::path> weights;
  // For an encoder's graph as a part: what the files around it say.
  std::optional<config::Recipe> recipe;
};

struct Inspection {
  ModelFiles files;
  // By device.
  std::vector<pool::Footprint> footprints;
  // By device too, for a language model.
  std::vector<backend::llama::Layout> layouts;
};

// Where a language model may spread out.
struct Space {
  // By device: the most that it could be given. Empty means each device's budget.
  std::vector<Bytes> room;
  // As in Permits.
  std::vector<DeviceId> wings;
};

// Fetches the model if it is on the hub, and looks up what was measured when it was last loaded.
// `cache` is that of the worker that will load it. Blocks; any thread. Runs nothing of the model's.
Result<Inspection> inspect(const config::Model& model, std::span<const device::Device> devices,
                           const std::filesystem::path& hub_cache, const config::GraphCache& cache,
                           const std::stop_token& stop, const Space& space = {});

}  // namespace rateio::engine
