// How an encoder turns a text into a vector or a score, as sentence-transformers would.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rateio::config {

inline constexpr uint32_t kMostTokensInAText = 1U << 17;

struct Recipe {
  // With kGraph the model pools for itself, and with kScore it is a cross-encoder.
  enum class Pooling : uint8_t { kMean, kCls, kMax, kLast, kMeanSqrt, kWeighted, kGraph, kScore };

  struct Prompt {
    std::string name;
    std::string text;

    bool operator==(const Prompt&) const = default;
  };

  // The special tokens around each text. One that is empty is left out.
  struct Frame {
    std::string before;
    std::string after;
  };

  // Unless the operator has chosen it, it gives way to an output that needs no pooling.
  Pooling pooling = Pooling::kMean;
  bool is_pooling_chosen = false;
  // Empty until the model has loaded, unless the operator names it.
  std::string output;
  // Why the tokens' vectors must not be pooled here, if there is a reason.
  std::string obstacle;
  bool normalizes = false;
  bool has_sigmoid = true;
  // The start of a vector is a vector too.
  bool is_matryoshka = false;

  // Special tokens included. A longer text is cut.
  uint32_t max_tokens = 512;
  // Where position_ids start, for a graph that takes them.
  uint32_t first_position = 0;
  bool cuts_left = false;
  bool lowercases = false;
  // What tokenizer_config.json tells BERT's normaliser, over tokenizer.json.
  std::optional<bool> is_uncased;
  std::optional<bool> strips_accents;
  std::optional<bool> splits_chinese;
  // The same, for the tokenizers that take their special tokens from that file.
  std::optional<Frame> frame;
  // Goes before each text, unless the request asks for one of `prompts`.
  std::string prompt;
  std::vector<Prompt> prompts;

  // For the operator: which files say so.
  std::string origin;
};

// "embeds texts of up to 256 tokens, by mean pooling, normalised (from ...)"
std::string describe(const Recipe& recipe);

}  // namespace rateio::config
