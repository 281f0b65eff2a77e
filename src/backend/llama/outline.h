// The shape of a GGUF model, as far as its memory depends on it.
#pragma once

#include <functional>

#include "backend/llama/gguf_header.h"

namespace rateio::backend::llama {

// Every count is small enough that no size computed from it overflows.
struct Outline {
  struct Layer {
    Bytes weights;
    Bytes largest_tensor;
    // Of attention. No heads where it has none.
    uint32_t heads = 0;
    uint32_t key_length = 0;
    uint32_t value_length = 0;
    // The numbers that it caches for a token.
    uint32_t keys = 0;
    uint32_t values = 0;
    // What a recurrent layer keeps for a sequence.
    Bytes state;
    // The most numbers that it holds at once for a token.
    uint64_t activations = 0;
  };

  std::string architecture;
  uint32_t trained_context = 1;
  uint32_t embedding = 1;
  uint32_t vocabulary = 1;
  // Never empty.
  std::vector<Layer> layers;
  // What comes before the layers, and after them.
  Bytes input;
  Bytes output;
  // The token embeddings, where they are the output's matrix too.
  Bytes tied;
  // The weights that one token is multiplied by.
  uint64_t active_parameters = 0;
  bool is_encoder = false;
  bool has_sliding_window = false;
  // It has a table of positions, which ends at `trained_context`.
  bool has_learned_positions = false;

  Bytes weights() const;
};

// Gets the name of a file beside the model's own.
using HeaderReader = std::function<Result<GgufHeader>(const std::string& name)>;

// `name` is that of the file that `header` is from. Reads the other files of a split model in
// order. Refuses what is no language model.
Result<Outline> read_outline(GgufHeader header, std::string_view name, const HeaderReader& read);

}  // namespace rateio::backend::llama
