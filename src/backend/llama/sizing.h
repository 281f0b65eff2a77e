// The buffers that libllama makes for a model. docs/fit.md compares these with measurements.
#pragma once

#include "backend/llama/layout.h"
#include "backend/llama/outline.h"

namespace rateio::backend::llama {

// What one token takes of the KV cache.
Bytes cell_size(const Outline::Layer& layer, config::Language::CacheType type);
Bytes cell_size(const Outline& outline, config::Language::CacheType type);

// What a recurrent model keeps for one sequence. It counts as working memory.
Bytes state_size(const Outline& outline);

// Layers from `first` to before `end`, with the output as the last of a model's.
struct Stretch {
  uint32_t first = 0;
  uint32_t end = 0;
};

// Sizes the parts of one layout, each in constant time.
class Sizer {
 public:
  // `outline` must outlive it.
  Sizer(const Outline& outline, const language::Traits& traits, config::Language::CacheType type);

  // With the output.
  uint32_t layers() const { return outline_.layers.size() + 1; }

  Layout::Part on_cores() const;
  // The first card also computes a prompt for the layers before it, which are the host's. Cards
  // are pipelined where there are several, and they hold all layers.
  Layout::Part on_card(Stretch stretch, bool is_first, bool is_pipelined) const;
  // Beside cards that hold all but the first `layers`.
  Layout::Part on_host(uint32_t layers, bool is_pipelined) const;

 private:
  Layout::Part held(Stretch stretch) const;
  Bytes for_chunk(uint64_t numbers) const;
  // Copies of the embedding that passes from layer to layer.
  Bytes streams(uint64_t count) const { return for_chunk(count * outline_.embedding); }
  Bytes mask() const;
  Bytes masks() const;
  Bytes layer() const;
  Bytes all_layers() const;
  Bytes logits() const;
  Bytes answers() const;

  const Outline& outline_;
  const language::Traits traits_;
  // Of all layers before each.
  std::vector<Layout::Part> sums_;
  // The most that any layer has.
  uint64_t activations_ = 0;
  Bytes state_;
  // What the first card copies at once from a layer on the host.
  Bytes lent_;
  bool attends_ = false;
};

}  // namespace rateio::backend::llama
