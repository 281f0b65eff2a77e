// Sets of strings, as deterministic automata over code points.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "language/schema/budget.h"

namespace rateio::language::schema {

inline constexpr char32_t kLastCharacter = 0x10FFFF;
inline constexpr size_t kMostStates = 4096;

struct CharRange {
  char32_t first = 0;
  char32_t last = 0;

  friend auto operator<=>(const CharRange&, const CharRange&) = default;
};

// In order, and no two touch.
using CharSet = std::vector<CharRange>;

// From ranges in any order.
CharSet merged(CharSet ranges);
CharSet complement(const CharSet& set);
CharSet common(const CharSet& a, const CharSet& b);
bool has(const CharSet& set, char32_t character);

// Requires valid UTF-8.
std::u32string decode(std::string_view text);

struct Automaton {
  struct Edge {
    CharRange on;
    uint32_t to = 0;
  };
  struct State {
    bool accepts = false;
    // In order, and no two overlap.
    std::vector<Edge> edges;
  };

  // It starts in the first, which always exists.
  std::vector<State> states;

  bool matches(std::u32string_view text) const;
  // Drops the edges from which no match can be reached.
  void trim();
};

Automaton all_strings_but(std::span<const std::string> words);
Automaton complement(Automaton automaton);
// Fails beyond kMostStates.
Result<Automaton> common(const Automaton& a, const Automaton& b, Budget& budget);

// Counting takes a copy of the states for each length. Where those run out, so do the matches.
Automaton with_length(const Automaton& automaton, uint64_t least, std::optional<uint64_t> most,
                      Budget& budget);

// How many plain alternatives would take libllama as long for one token.
size_t weight(const Automaton& automaton, Budget& budget);

}  // namespace rateio::language::schema
