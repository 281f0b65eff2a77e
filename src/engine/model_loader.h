#pragma once

#include <memory>
#include <stop_token>

#include "backend/onnx/session.h"
#include "device/device.h"
#include "engine/served_model.h"

namespace rateio::engine {

inline constexpr uint32_t kDefaultMaxBatch = 32;

struct LoadedModel {
  // Runs arranged inputs as one batch, and returns each member's outputs. Blocks; any thread.
  // A batch that this copy cannot pad or join fails before the model runs.
  Result<std::vector<backend::Tensors>> run(std::span<const backend::Tensors* const> members,
                                            const std::stop_token& stop) const;

  std::unique_ptr<backend::onnx::Session> session;
  ServedModel served;
};

// Fetches the model if it is on the hub, loads it, and finds out whether it may be batched and
// padded. Blocks.
Result<LoadedModel> load_model(const config::Model& model, const device::Device& device,
                               const std::filesystem::path& hub_cache, const std::stop_token& stop);

}  // namespace rateio::engine
