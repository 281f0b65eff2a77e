#include <algorithm>

#include "language/schema/scalars.h"

namespace rateio::language::schema {
namespace {

// Longer than any output.
constexpr uint64_t kLongestCounted = uint64_t{1} << 24;

// What stands for itself between quotes.
CharSet unescaped() {
  return {{' ', '!'}, {'#', '['}, {']', '~'}, {0xA0, 0xD7FF}, {0xE000, kLastCharacter}};
}

// The ways to write one of these characters.
Symbol spell(const CharSet& characters, Grammar& grammar) {
  constexpr std::string_view kMeant = "\"\\\b\f\n\r\t";
  constexpr std::string_view kWritten = "\"\\bfnrt";
  std::vector<Sequence> ways;
  if (const CharSet plain = common(characters, unescaped()); !plain.empty()) {
    ways.push_back({grammar.one_of(plain)});
  }
  CharSet letters;
  for (size_t i = 0; i < kMeant.size(); ++i) {
    const auto letter = static_cast<char32_t>(kWritten[i]);
    if (has(characters, static_cast<char32_t>(kMeant[i]))) letters.push_back({letter, letter});
  }
  if (!letters.empty()) ways.push_back({grammar.text("\\"), grammar.one_of(merged(letters))});
  // Other control characters, only where nothing else will do.
  if (ways.empty() && characters[0].first < 0xA0) {
    constexpr std::string_view kHex = "0123456789abcdef";
    const char32_t first = characters[0].first;
    return grammar.text(std::string("\\u00") + kHex[first / 16] + kHex[first % 16]);
  }
  return grammar.choice(std::move(ways));
}

// A surrogate comes only in a pair.
Symbol any_character(Grammar& grammar) {
  const auto hex = [&](char32_t first, char32_t last) {
    CharSet digits;
    for (char32_t value = first; value <= last; ++value) {
      for (const char32_t ten : {U'a', U'A'}) {
        const char32_t digit = value < 10 ? '0' + value : ten + value - 10;
        digits.push_back({digit, digit});
      }
    }
    return grammar.one_of(merged(std::move(digits)));
  };
  const Symbol any = hex(0, 15);
  const Symbol d = hex(13, 13);
  const Symbol after_d =
      grammar.choice({{hex(0, 7), any, any},
                      {hex(8, 11), any, any, grammar.text("\\u"), d, hex(12, 15), any, any}});
  const Symbol code =
      grammar.choice({{hex(0, 12), any, any, any}, {hex(14, 15), any, any, any}, {d, after_d}});
  CharSet letters;
  for (const char32_t letter : std::u32string_view(U"\"\\/bfnrt")) {
    letters.push_back({letter, letter});
  }
  const Symbol escape =
      grammar.choice({{grammar.one_of(merged(std::move(letters)))}, {grammar.text("u"), code}});
  return grammar.choice({{grammar.one_of(unescaped())}, {grammar.text("\\"), escape}});
}

// Counts characters in blocks, and blocks of blocks, so that a large count takes few rules.
class Counter {
 public:
  explicit Counter(Grammar& grammar) : grammar_(grammar), character_(any_character(grammar)) {}

  Symbol exactly(uint64_t count) {
    if (count == 1) return character_;
    const uint64_t block = block_within(count - 1);
    Sequence symbols(count / block, exactly(block));
    if (count % block != 0) symbols.push_back(exactly(count % block));
    return grammar_.sequence(std::move(symbols));
  }

  // With the closing quote. One stack bets that the string ends within the block, and one that it
  // does not.
  Symbol at_most(uint64_t count) {
    if (count == 0) return grammar_.text("\"");
    const uint64_t block = block_within(count);
    const Symbol whole = exactly(block);
    const Symbol within = at_most(block - 1);
    Symbol rest = count % block == block - 1 ? within : at_most(count % block);
    for (uint64_t i = 0; i < count / block; ++i) {
      // Tagged as a choice, since the first bet is lost by the end of the block.
      rest = grammar_.choice({{whole, rest}, {within}});
    }
    return rest;
  }

  Symbol any_number() {
    const Symbol rest = grammar_.reserve();
    grammar_.define(rest, {{character_, rest}, {grammar_.text("\"")}});
    return rest;
  }

 private:
  static uint64_t block_within(uint64_t count) {
    constexpr uint64_t kBase = 32;
    uint64_t block = 1;
    while (block * kBase <= count) block *= kBase;
    return block;
  }

  Grammar& grammar_;
  Symbol character_;
};

Result<Symbol> write_free(const Count& length, Grammar& grammar) {
  if (length.least > kLongestCounted) {
    return fail(Code::kInvalid, "\"minLength\" is above the limit of {}", kLongestCounted);
  }
  Counter counter(grammar);
  Sequence symbols = {grammar.text("\"")};
  if (length.least > 0) symbols.push_back(counter.exactly(length.least));
  symbols.push_back(length.most
                        ? counter.at_most(std::min(*length.most, kLongestCounted) - length.least)
                        : counter.any_number());
  return grammar.sequence(std::move(symbols));
}

Result<Symbol> write_automaton(const Automaton& automaton, Grammar& grammar, Budget& budget) {
  const Symbol quote = grammar.text("\"");
  Sequence symbols(automaton.states.size());
  for (Symbol& symbol : symbols) symbol = grammar.reserve();
  std::map<CharSet, Symbol> spellings;
  for (size_t i = 0; i < symbols.size(); ++i) {
    const Automaton::State& state = automaton.states[i];
    RATEIO_TRY(budget.spend(4 + 2 * state.edges.size()));
    std::map<uint32_t, CharSet> targets;
    for (const Automaton::Edge& edge : state.edges) targets[edge.to].push_back(edge.on);
    std::vector<Sequence> alternatives;
    for (auto& [to, ranges] : targets) {
      const auto [found, is_new] = spellings.try_emplace(merged(std::move(ranges)));
      if (is_new) found->second = spell(found->first, grammar);
      alternatives.push_back({found->second, symbols[to]});
    }
    if (state.accepts) alternatives.push_back({quote});
    grammar.define(symbols[i], std::move(alternatives));
  }
  const Symbol whole = grammar.sequence({quote, symbols[0]});
  grammar.weigh(whole, weight(automaton, budget));
  return whole;
}

}  // namespace

Result<Symbol> write_string(const Strings& strings, const Schema& schema, Grammar& grammar,
                            Budget& budget) {
  const Count& length = strings.length;
  if (!length.allows(length.least)) return grammar.choice({});
  if (strings.patterns.empty() && strings.banned.empty()) return write_free(length, grammar);

  for (const std::string& word : strings.banned) RATEIO_TRY(budget.spend(16 * word.size()));
  Automaton automaton = all_strings_but(strings.banned);
  for (const PatternId id : strings.patterns) {
    Result<Automaton> both = common(automaton, schema.pattern(id).automaton, budget);
    if (!both) return fail(Code::kInvalid, "with its \"pattern\", {}", both.error().message);
    automaton = *std::move(both);
  }
  if (length != Count{}) {
    automaton = with_length(automaton, length.least, length.most, budget);
    if (!automaton.states[0].accepts && automaton.states[0].edges.empty() && length.least > 64) {
      return fail(Code::kInvalid, R"("minLength" is too large for its "pattern" or "format")");
    }
  }
  return write_automaton(automaton, grammar, budget);
}

}  // namespace rateio::language::schema
