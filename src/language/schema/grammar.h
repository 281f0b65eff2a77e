// A grammar under construction, and its text for libllama.
//
// libllama keeps a stack for every way in which the output so far may go on, and tries the whole
// vocabulary against each. It throws, or aborts, when none is left. So print() removes every dead
// end and bounds the stacks. It writes no repetition operator: libllama refuses large counts, or
// drops them without a word.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "language/schema/automaton.h"

namespace rateio::language::schema {

inline constexpr size_t kMostStacks = 512;

using Symbol = uint32_t;
using Sequence = std::vector<Symbol>;

// No rule may reach itself without reading a character. Equal rules get the same symbol.
class Grammar {
 public:
  struct Word {
    std::string_view text;
    Sequence then;
  };

  explicit Grammar(Budget& budget) : budget_(budget) {}

  // The place in the schema that errors name for the rules made from now on. It is not copied.
  void work_on(std::string_view place) { place_ = place; }

  // Neither may be empty.
  Symbol text(std::string_view text);
  Symbol one_of(const CharSet& characters);

  Symbol sequence(Sequence symbols) { return choice({std::move(symbols)}); }
  // Of alternatives that part at once. With none, it matches nothing.
  Symbol choice(std::vector<Sequence> alternatives) { return rule(std::move(alternatives), false); }
  // Of alternatives that may read the same text, so that their stacks add up.
  Symbol overlap(std::vector<Sequence> alternatives) { return rule(std::move(alternatives), true); }
  // A choice of different texts, in which what they start with is read once.
  Symbol words(std::vector<Word> words);

  // A choice that can be used before it is defined.
  Symbol reserve();
  void define(Symbol symbol, std::vector<Sequence> alternatives);

  // Counts it as at least so many stacks.
  void weigh(Symbol symbol, size_t stacks);

  // Fails if `root`, or any of `needed`, matches nothing.
  Result<std::string> print(Symbol root, std::span<const Symbol> needed);

 private:
  struct Rule {
    std::string_view place;
    // In GBNF. If not empty, there are no alternatives.
    std::string terminal;
    std::vector<Sequence> alternatives;
    bool overlaps = false;
    size_t weight = 1;
  };

  Symbol terminal(std::string spelling);
  Symbol rule(std::vector<Sequence> alternatives, bool overlaps);
  Sequence branch(std::span<const Word> words, size_t read);

  // For each symbol, the rules that use it.
  std::vector<Sequence> users() const;
  std::vector<bool> find_productive() const;
  Error explain(Symbol barren, const std::vector<bool>& is_productive) const;
  // Drops the rules that `root` does not reach, and lists the rest, from it on.
  Sequence keep_reached(Symbol root);
  Result<> check_stacks(Sequence waiting) const;
  Result<std::string> write(const Sequence& order) const;

  Budget& budget_;
  std::string_view place_ = "#";
  std::deque<Rule> rules_;
  std::map<std::string, Symbol> terminals_;
  std::map<std::pair<bool, std::vector<Sequence>>, Symbol> known_;
};

}  // namespace rateio::language::schema
