// Cuts a template into tokens, and drops its comments and the white space that its tags ask to.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::language::jinja {

struct Token {
  enum class Kind { kText, kOpenOutput, kOpenTag, kClose, kName, kSymbol, kString, kNumber, kEnd };

  Kind kind = Kind::kEnd;
  // Of a string, with its escapes decoded.
  std::string text;
  uint32_t line = 0;
};

// The last is kEnd. When it throws a Refusal, `line` says where.
std::vector<Token> tokenize(std::string_view source, uint32_t& line);

}  // namespace rateio::language::jinja
