#include "engine/load_estimate.h"

#include <algorithm>

namespace rateio::engine {
namespace {

constexpr uint64_t kPerSession = 128 << 10;
constexpr uint64_t kPerNode = 6 << 10;
// A byte of graph is held as it was parsed, and again by a kernel.
constexpr uint64_t kPerGraphByte = 2;
constexpr double kReloadedBytesPerSecond = 2e9;

// Optimising gives the weights of these another layout, or folds others into them.
bool rewrites_weights(const backend::onnx::Outline& outline) {
  return std::ranges::any_of(outline.operators, [](const std::string& name) {
    return name.contains("Conv") || name == "BatchNormalization" || name == "DequantizeLinear";
  });
}

}  // namespace

Bytes session_overhead(const ModelSize& model) {
  const uint64_t parsed = model.graph.count - std::min(model.graph, model.outline.movable).count;
  return {kPerSession + model.outline.nodes * kPerNode + parsed * kPerGraphByte};
}

pool::Footprint estimate_footprint(const ModelSize& model, bool on_card, bool drafts) {
  const backend::onnx::Outline& outline = model.outline;
  // The CPU has few kernels for half precision, so such weights are widened.
  const uint64_t widening = outline.has_half_precision && !on_card ? 2 : 1;
  const uint64_t external = model.total.count - model.graph.count;
  const uint64_t tensors = (external + outline.movable.count) * widening;
  const uint64_t largest = std::min(outline.largest_tensor, model.total).count * widening;
  pool::Footprint footprint{
      .reload_time = scaled(std::chrono::seconds(1),
                            static_cast<double>(model.total.count) / kReloadedBytesPerSecond)};
  if (on_card) {
    // The driver rounds large blocks up to its pages.
    footprint.weights = {model.total.count + model.total.count / 4 + kPerSession};
    footprint.load_peak = footprint.weights + Bytes{largest};
    footprint.parked = model.total;
    return footprint;
  }
  const uint64_t overhead = session_overhead(model).count;
  footprint.weights = {tensors + overhead};
  // A tensor is held twice while it is packed or saved, and a graph while it is rewritten.
  uint64_t extra = largest + overhead;
  if (rewrites_weights(outline) || widening > 1) extra += tensors;
  if (!drafts) extra += outline.movable.count;
  footprint.load_peak = footprint.weights + Bytes{extra};
  return footprint;
}

}  // namespace rateio::engine
