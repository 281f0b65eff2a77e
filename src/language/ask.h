// What a client asks of a language model, and what it gets back, whatever the protocol.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace rateio::language {

using Token = int32_t;

// For one request. The first counts the text of all its prompts, and the second their tokens.
inline constexpr Bytes kMostPromptText = mebibytes(8);
inline constexpr uint32_t kMostPromptTokens = 1 << 20;
inline constexpr uint32_t kMostChoices = 16;
// Prompts times choices.
inline constexpr uint32_t kMostSequences = 2048;
inline constexpr size_t kMostStops = 16;
inline constexpr size_t kLongestStop = 1024;
inline constexpr size_t kMostBiases = 1024;
inline constexpr size_t kLongestGrammar = size_t{256} << 10;

struct Prompt {
  // Only kTokens can hold a control token of the client's.
  enum class Kind { kText, kTokens, kChat };

  Kind kind = Kind::kText;
  // UTF-8. With kChat, the JSON that chat_template.h describes.
  std::string text;
  std::vector<Token> tokens;
};

struct Sampling {
  struct Bias {
    Token token = 0;
    // From -100, which bans it, to 100.
    float bias = 0;
  };

  // 0 takes the likeliest token.
  float temperature = 1;
  float top_p = 1;
  float min_p = 0;
  // 0 means all.
  uint32_t top_k = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  std::optional<uint64_t> seed;
  std::vector<Bias> biases;
  // Only `max_tokens`, the context or a stop string ends it.
  bool ignore_eos = false;
};

// What the output is held to.
struct Constraint {
  // llama.cpp's GBNF, with a rule "root".
  std::string grammar;
  // If not empty, the output is free until this text appears, and "root" starts with that text.
  std::string trigger;
};

// How each of a request's sequences is continued.
struct Manner {
  Sampling sampling;
  // None is empty.
  std::vector<std::string> stops;
  std::optional<Constraint> constraint;
};

struct Ask {
  enum class Task { kGenerate, kEmbed };

  Task task = Task::kGenerate;
  // Never empty.
  std::vector<Prompt> prompts;
  // For each prompt. Choice c of prompt p is the sequence with the index p * choices + c.
  uint32_t choices = 1;
  // At least 1. A sequence also ends when it has filled the context.
  std::optional<uint32_t> max_tokens;
  Manner manner;
};

enum class Finish { kNotYet, kStop, kLength };

// The next part of one sequence's output. Its last, and only that, has a `finish`.
struct Piece {
  uint32_t index = 0;
  // Whole UTF-8 characters, and no part of a stop string. It may be empty.
  std::string text;
  Finish finish = Finish::kNotYet;
  // With kEmbed, of length 1.
  std::vector<float> embedding;
};

// A prompt counts once, however many choices it has.
struct Usage {
  uint64_t prompt_tokens = 0;
  // Those of them that were not computed again.
  uint64_t cached_tokens = 0;
  uint64_t completion_tokens = 0;
};

}  // namespace rateio::language
