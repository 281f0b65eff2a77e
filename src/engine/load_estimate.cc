#include "engine/load_estimate.h"

#include <algorithm>
#include <array>

namespace rateio::engine {
namespace {

constexpr uint64_t kPerSession = 128 << 10;
constexpr uint64_t kPerNode = 6 << 10;
// A byte of graph is held as it was parsed, and again by a kernel.
constexpr uint64_t kPerGraphByte = 2;
constexpr double kReloadedBytesPerSecond = 2e9;

// The allocator's and the heap's slack, and the runtime's buffers for saving.
constexpr uint64_t kPartOfSlack = 10;

// These read a weight where it lies.
constexpr auto kReadInPlace = std::to_array<std::string_view>(
    {"Gather", "GatherBlockQuantized", "EmbedLayerNormalization", "Add", "Mul", "Shape"});
// These swap it for a packed copy. Any other may have it rewritten while the graph is optimised.
constexpr auto kPacked = std::to_array<std::string_view>(
    {"MatMul", "Gemm", "FusedMatMul", "FusedGemm", "MatMulInteger", "MatMulNBits", "QLinearMatMul",
     "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "Attention", "QAttention"});

// A model's large constants, by what loading does to them.
struct Constants {
  uint64_t packed = 0;
  uint64_t rewritten = 0;
  // The CPU has few kernels for half precision, so such weights are made twice as large.
  uint64_t widened = 0;
  // Of those that are copied at all.
  uint64_t largest = 0;
};

Constants sort_constants(const ModelSize& model, bool on_card) {
  Constants sorted;
  for (const auto& [name, constant] : model.outline.constants) {
    const auto in_place = [](const std::string& op) {
      return std::ranges::contains(kReadInPlace, op);
    };
    const auto known = [&](const std::string& op) {
      return in_place(op) || std::ranges::contains(kPacked, op);
    };
    uint64_t size = std::min(constant.size, model.total).count;
    if (constant.is_half_precision && !on_card) {
      sorted.widened += size;
      size *= 2;
      sorted.rewritten += size;
    } else if (constant.readers.empty() || !std::ranges::all_of(constant.readers, known)) {
      sorted.rewritten += size;
    } else if (std::ranges::all_of(constant.readers, in_place)) {
      continue;
    } else {
      sorted.packed += size;
    }
    sorted.largest = std::max(sorted.largest, size);
  }
  return sorted;
}

}  // namespace

Bytes session_overhead(const ModelSize& model) {
  const uint64_t parsed = model.graph.count - std::min(model.graph, model.outline.movable).count;
  return {kPerSession + model.outline.nodes * kPerNode + parsed * kPerGraphByte};
}

Bytes largest_copied(const ModelSize& model) { return {sort_constants(model, false).largest}; }

pool::Footprint estimate_footprint(const ModelSize& model, bool on_card, bool drafts) {
  const Constants constants = sort_constants(model, on_card);
  pool::Footprint footprint{
      .reload_time = scaled(std::chrono::seconds(1),
                            static_cast<double>(model.total.count) / kReloadedBytesPerSecond)};
  if (on_card) {
    // The driver rounds large blocks up to its pages.
    footprint.weights = {model.total.count + model.total.count / 4 + kPerSession};
    footprint.load_peak = footprint.weights + Bytes{constants.largest};
    footprint.parked = model.total;
    return footprint;
  }
  const uint64_t movable = model.outline.movable.count;
  const uint64_t tensors = model.total.count - model.graph.count + movable + constants.widened;
  const uint64_t overhead = session_overhead(model).count;
  footprint.weights = {tensors + overhead};
  // A tensor is held twice while it is packed or saved, and so is a graph while it is rewritten.
  uint64_t extra = constants.largest + constants.rewritten + constants.widened + overhead;
  // Fusing attention joins three of a layer's matrices into a new one.
  if (model.outline.operators.contains("Softmax")) extra += constants.packed / 4;
  if (!drafts) extra += tensors - constants.widened;
  const uint64_t copied = drafts ? constants.packed + constants.rewritten : tensors + extra;
  footprint.load_peak = footprint.weights + Bytes{extra + copied / kPartOfSlack};
  return footprint;
}

}  // namespace rateio::engine
