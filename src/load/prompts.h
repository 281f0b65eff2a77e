// Made-up prompts of a wanted length, for a tokenizer that only the server has.
#pragma once

#include "load/answer.h"
#include "load/scenario.h"

namespace rateio::load {

// How a server counts a prompt of these words.
struct Tokenizing {
  // What it adds to every prompt, such as a chat template.
  double overhead = 0;
  double per_word = 1;

  // From what it counted in a prompt of one word, and in one of `words`. Requires words > 1.
  static Tokenizing fit(double tokens_of_one, size_t words, double tokens);

  // At least one.
  size_t words_for(uint64_t tokens) const;
};

// This many prompts in a row each start with a word of their own.
inline constexpr size_t kPromptWords = 256;

class PromptWriter {
 public:
  // Writers with the same `prefix` share their prefix, and nothing else unless `random` is the
  // same.
  PromptWriter(const Random& random, Random prefix, size_t prefix_words);

  // Words in lower case, with a space between them. At least the last is not of the prefix.
  std::string next(size_t words);

 private:
  Random random_;
  std::string prefix_;
  std::vector<uint8_t> first_words_;
  size_t written_ = 0;
};

// The lengths of one request. `row` is its place in the trace, if they come from one. A length that
// the user's own text decides is zero.
TokenCounts draw_lengths(const Language& language, size_t row, Random& random);

// Those of an average request.
TokenCounts mean_lengths(const Language& language);

}  // namespace rateio::load
