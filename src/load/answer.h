// What a language model sent back, and when.
#pragma once

#include <optional>
#include <vector>

#include "base/units.h"

namespace rateio::load {

struct TokenSlo {
  // From when the request was due.
  std::optional<Duration> first_token;
  // For every gap in an answer.
  std::optional<Duration> next_token;

  bool any() const { return first_token || next_token; }
};

struct TokenCounts {
  uint64_t prompt = 0;
  uint64_t output = 0;
};

struct Answer {
  // When each event with a token came. An embedding has none.
  std::vector<Duration> times;
  // From each of those to the next of the same choice.
  std::vector<Duration> gaps;
  Duration longest_gap{0};
  // What the request was made to come to. Each is zero where it left that open.
  TokenCounts wanted;
  // The server's count, or else the wanted prompt and the number of events.
  TokenCounts tokens;
  uint64_t cached_tokens = 0;
  bool has_usage = false;
};

}  // namespace rateio::load
