// What the keywords "pattern" and "format" allow.
#pragma once

#include "language/schema/automaton.h"

namespace rateio::language::schema {

struct Pattern {
  Automaton automaton;
  // Otherwise the keyword also allows strings that the automaton does not match.
  bool is_exact = true;
};

// The error of each gives only the reason.
Result<Pattern> compile_pattern(std::string_view text, Budget& budget);
// Nothing for a name that JSON Schema does not define, which is an annotation.
Result<std::optional<Pattern>> compile_format(std::string_view name, Budget& budget);

}  // namespace rateio::language::schema
