#include "backend/llama/sizing.h"

#include <algorithm>

namespace rateio::backend::llama {
namespace {

using CacheType = config::Language::CacheType;

// libllama keeps this many copies of a card's inputs, so that cards can work at once.
constexpr uint64_t kPipelineCopies = 4;

Bytes times(Bytes bytes, uint64_t count) { return {bytes.count * count}; }
Bytes half(Bytes bytes) { return {bytes.count / 2}; }

}  // namespace

Bytes cell_size(const Outline::Layer& layer, CacheType type) {
  const uint64_t numbers = uint64_t{layer.keys} + layer.values;
  if (type == CacheType::kF16) return {numbers * 2};
  // Each 32 numbers share a scale of two bytes.
  return {numbers / 32 * (type == CacheType::kQ8 ? 34 : 18)};
}

Bytes cell_size(const Outline& outline, CacheType type) {
  Bytes total;
  for (const Outline::Layer& layer : outline.layers) total = total + cell_size(layer, type);
  return total;
}

Bytes state_size(const Outline& outline) {
  Bytes total;
  for (const Outline::Layer& layer : outline.layers) total = total + layer.state;
  return total;
}

Sizer::Sizer(const Outline& outline, const language::Traits& traits, CacheType type)
    : outline_(outline), traits_(traits), sums_(1) {
  for (const Outline::Layer& layer : outline.layers) {
    const Bytes cache = times(cell_size(layer, type), traits.cells);
    const Bytes state = times(layer.state, traits.sequences);
    const Layout::Part before = sums_.back();
    sums_.push_back({.weights = before.weights + layer.weights,
                     .cache = before.cache + cache,
                     .working = before.working + state});
    activations_ = std::max(activations_, layer.activations);
    state_ = std::max(state_, state);
    lent_ = std::max({lent_, layer.largest_tensor, cache});
    attends_ |= layer.heads > 0;
  }
  sums_.push_back(sums_.back());
  sums_.back().weights = sums_.back().weights + outline.output;
}

Layout::Part Sizer::held(Stretch stretch) const {
  const Layout::Part& from = sums_[stretch.first];
  const Layout::Part& to = sums_[stretch.end];
  return {.layers = stretch.end - stretch.first,
          .weights = to.weights - from.weights,
          .cache = to.cache - from.cache,
          .working = to.working - from.working};
}

// libllama plans for as many tokens from each sequence.
Bytes Sizer::for_chunk(uint64_t numbers) const {
  const uint64_t each = (traits_.chunk + traits_.sequences - 1) / traits_.sequences;
  return {numbers * each * traits_.sequences * sizeof(float)};
}

// Which cells each token may see, as floats. Sliding windows have a second one.
Bytes Sizer::mask() const {
  if (!attends_) return {};
  return for_chunk(traits_.cell_size > Bytes{} ? traits_.cells : traits_.chunk);
}

Bytes Sizer::masks() const { return times(mask(), outline_.has_sliding_window ? 2 : 1); }

Bytes Sizer::layer() const { return state_ + for_chunk(activations_) + streams(4); }

Bytes Sizer::logits() const {
  return outline_.is_encoder ? Bytes{} : for_chunk(outline_.vocabulary) + streams(2);
}

// Flash attention needs no matrix of scores, but masks of half precision. The peak is while they
// are converted, or else in a layer, which can reuse only some of the space that they leave.
Bytes Sizer::all_layers() const {
  return std::max(masks() + half(mask()) + streams(5), layer() + Bytes{masks().count / 4 * 3});
}

// Always on the host. An encoder gets a row for every token, with room for logits that it lacks.
Bytes Sizer::answers() const {
  if (outline_.is_encoder) return for_chunk(uint64_t{outline_.vocabulary} + outline_.embedding);
  return {uint64_t{outline_.vocabulary} * traits_.sequences * sizeof(float)};
}

Layout::Part Sizer::on_cores() const {
  Layout::Part part = held({0, layers()});
  part.layers = 0;
  part.weights = part.weights + outline_.input;
  part.working = part.working + std::max(all_layers(), logits()) + answers();
  return part;
}

Layout::Part Sizer::on_card(Stretch stretch, bool is_first, bool is_pipelined) const {
  const bool has_output = stretch.end == layers();
  Layout::Part part = held(stretch);
  if (has_output) part.weights = part.weights + outline_.tied;
  Bytes peak = all_layers() + (is_first && stretch.first > 0 ? lent_ : Bytes{});
  if (is_pipelined) {
    peak = layer() + (is_first ? half(masks()) : Bytes{});
    const Bytes inputs = is_first ? masks() + streams(1) : half(masks()) + streams(2);
    part.working = part.working + times(inputs, kPipelineCopies);
  }
  // The logits of a whole chunk take the place of what the layers used.
  part.working = part.working + std::max(peak, has_output ? logits() : Bytes{});
  return part;
}

Layout::Part Sizer::on_host(uint32_t layers, bool is_pipelined) const {
  Layout::Part part = held({0, layers});
  part.weights = part.weights + outline_.input;
  // A recurrent layer is computed beside its state, and any other on a card.
  if (part.working > Bytes{}) part.working = part.working + layer();
  part.working =
      part.working + times(masks(), is_pipelined ? kPipelineCopies : 1) + streams(2) + answers();
  return part;
}

}  // namespace rateio::backend::llama
