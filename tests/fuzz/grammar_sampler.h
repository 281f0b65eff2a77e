// Writes random texts of a grammar, in the part of GBNF that language/schema writes.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace rateio::fuzz {

class GrammarSampler {
 public:
  // Aborts on a grammar that is malformed, lacks a rule that it names, or has one that cannot end.
  explicit GrammarSampler(std::string_view grammar);

  // In UTF-8. None where it grew too long.
  std::optional<std::string> sample(std::minstd_rand& random) const;

 private:
  // A rule's name, or else one character of these ranges.
  struct Part {
    std::u32string rule;
    std::vector<std::pair<char32_t, char32_t>> ranges;
  };
  struct Rule {
    std::vector<std::vector<Part>> choices{1};
    // One by which it ends.
    std::optional<size_t> way_out;
  };

  char32_t read_character();
  void read_part(Rule& rule);
  void find_ways_out();

  std::u32string text_;
  size_t at_ = 0;
  std::map<std::u32string, Rule> rules_;
};

}  // namespace rateio::fuzz
