// The regular expressions of JSON Schema: ECMAScript's, over code points.
#pragma once

#include <string_view>
#include <vector>

#include "language/schema/automaton.h"

namespace rateio::language::schema {

inline constexpr size_t kLongestPattern = 4096;

struct Regex {
  enum class Kind { kCharacter, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  CharSet characters;
  // With kRepeat.
  uint32_t least = 0;
  std::optional<uint32_t> most;
};

// A choice of sequences. The error gives only the reason.
Result<Regex> parse_regex(std::string_view text);

}  // namespace rateio::language::schema
