#include "language/schema/grammar.h"

#include <algorithm>

#include "language/ask.h"

namespace rateio::language::schema {
namespace {

std::string in_base(uint32_t value, uint32_t base, size_t least_digits) {
  std::string digits;
  for (; value != 0 || digits.size() < least_digits; value /= base) {
    digits.insert(digits.begin(), "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[value % base]);
  }
  return digits;
}

std::string in_brackets(char32_t character) {
  const auto narrow = static_cast<char>(character);
  if (character > 0xFFFF) return "\\U" + in_base(character, 16, 8);
  if (character > 0x7E) return "\\u" + in_base(character, 16, 4);
  if (character < 0x20 || std::string_view("\\[]^-").contains(narrow)) {
    return "\\x" + in_base(character, 16, 2);
  }
  return {narrow};
}

bool continues_character(std::string_view text, size_t at) {
  return at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0) == 0x80;
}

struct Stacks {
  size_t at_start = 1;
  size_t at_most = 1;

  bool operator==(const Stacks&) const = default;
};

Stacks count_stacks(const std::vector<Sequence>& alternatives, bool overlap,
                    const std::vector<Stacks>& known) {
  if (alternatives.empty()) return {};
  Stacks count{0, 0};
  for (const Sequence& alternative : alternatives) {
    size_t most = 1;
    for (const Symbol part : alternative) most = std::max(most, known[part].at_most);
    count.at_start += alternative.empty() ? 1 : known[alternative[0]].at_start;
    count.at_most = overlap ? count.at_most + most : std::max(count.at_most, most);
  }
  count.at_most = std::max(count.at_most, count.at_start);
  return count;
}

}  // namespace

Symbol Grammar::terminal(std::string spelling) {
  budget_.note(4 + spelling.size() / 8);
  const auto [found, is_new] = terminals_.try_emplace(spelling, static_cast<Symbol>(rules_.size()));
  if (is_new) rules_.push_back({place_, std::move(spelling)});
  return found->second;
}

Symbol Grammar::text(std::string_view text) {
  std::string spelling = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') spelling += '\\';
    spelling += c == '\n' ? "\\n" : std::string(1, c);
  }
  return terminal(spelling + '"');
}

// Never negated: libllama would then refuse the first bytes of characters that it allows.
Symbol Grammar::one_of(const CharSet& characters) {
  std::string spelling = "[";
  for (const CharRange range : characters) {
    spelling += in_brackets(range.first);
    if (range.last != range.first) spelling += '-' + in_brackets(range.last);
  }
  return terminal(spelling + ']');
}

Symbol Grammar::rule(std::vector<Sequence> alternatives, bool overlaps) {
  // Each keeps its own place.
  if (alternatives.empty()) return reserve();
  if (alternatives.size() == 1 && alternatives[0].size() == 1) return alternatives[0][0];
  budget_.note(4 + 2 * alternatives.size());
  overlaps = overlaps && alternatives.size() > 1;
  const auto [found, is_new] =
      known_.try_emplace({overlaps, std::move(alternatives)}, static_cast<Symbol>(rules_.size()));
  if (is_new) {
    budget_.note(8 + 4 * found->first.second.size());
    rules_.push_back({place_, {}, found->first.second, overlaps});
  }
  return found->second;
}

Symbol Grammar::words(std::vector<Word> words) {
  if (words.empty()) return reserve();
  std::ranges::sort(words, {}, &Word::text);
  return sequence(branch(words, 0));
}

// The words are in order, and agree in their first `read` bytes.
Sequence Grammar::branch(std::span<const Word> words, size_t read) {
  budget_.note(words.size());
  // print() fails then, and this bounds the depth of the calls.
  if (budget_.is_spent()) return {};
  const std::string_view first = words.front().text;
  auto shared =
      static_cast<size_t>(std::ranges::mismatch(first, words.back().text).in1 - first.begin());
  while (continues_character(first, shared)) --shared;
  Sequence symbols;
  if (shared > read) symbols.push_back(text(first.substr(read, shared - read)));
  if (words.size() == 1) {
    symbols.insert(symbols.end(), words[0].then.begin(), words[0].then.end());
    return symbols;
  }
  std::vector<Sequence> alternatives;
  while (!words.empty()) {
    size_t length = 1;
    while (continues_character(words[0].text, shared + length)) ++length;
    const std::string_view character = words[0].text.substr(shared, length);
    size_t count = 1;
    while (count < words.size() && words[count].text.substr(shared, length) == character) ++count;
    alternatives.push_back(branch(words.first(count), shared));
    words = words.subspan(count);
  }
  symbols.push_back(choice(std::move(alternatives)));
  return symbols;
}

Symbol Grammar::reserve() {
  budget_.note(8);
  rules_.push_back({place_});
  return static_cast<Symbol>(rules_.size() - 1);
}

void Grammar::define(Symbol symbol, std::vector<Sequence> alternatives) {
  budget_.note(4 * alternatives.size());
  rules_[symbol].alternatives = std::move(alternatives);
}

void Grammar::weigh(Symbol symbol, size_t stacks) {
  rules_[symbol].weight = std::max(rules_[symbol].weight, stacks);
}

std::vector<Sequence> Grammar::users() const {
  std::vector<Sequence> users(rules_.size());
  for (Symbol user = 0; user < rules_.size(); ++user) {
    for (const Sequence& alternative : rules_[user].alternatives) {
      for (const Symbol used : alternative) {
        if (users[used].empty() || users[used].back() != user) users[used].push_back(user);
      }
    }
  }
  return users;
}

std::vector<bool> Grammar::find_productive() const {
  // For each alternative, its rule and how many of its symbols are in doubt.
  std::vector<std::pair<Symbol, size_t>> doubts;
  std::vector<std::vector<size_t>> uses(rules_.size());
  Sequence proven;
  for (Symbol symbol = 0; symbol < rules_.size(); ++symbol) {
    if (!rules_[symbol].terminal.empty()) proven.push_back(symbol);
    for (const Sequence& alternative : rules_[symbol].alternatives) {
      if (alternative.empty()) proven.push_back(symbol);
      for (const Symbol used : alternative) uses[used].push_back(doubts.size());
      doubts.emplace_back(symbol, alternative.size());
    }
  }
  std::vector<bool> is_productive(rules_.size());
  while (!proven.empty()) {
    const Symbol symbol = proven.back();
    proven.pop_back();
    if (is_productive[symbol]) continue;
    is_productive[symbol] = true;
    for (const size_t use : uses[symbol]) {
      if (--doubts[use].second == 0) proven.push_back(doubts[use].first);
    }
  }
  return is_productive;
}

Error Grammar::explain(Symbol barren, const std::vector<bool>& is_productive) const {
  std::vector<bool> is_seen(rules_.size());
  while (!is_seen[barren]) {
    is_seen[barren] = true;
    const Rule& rule = rules_[barren];
    if (rule.alternatives.empty()) {
      return fail(Code::kInvalid, "no value satisfies the schema at {}", rule.place).error();
    }
    barren = *std::ranges::find_if(rule.alternatives.back(),
                                   [&](Symbol symbol) { return !is_productive[symbol]; });
  }
  return fail(Code::kInvalid, "no value satisfies the schema at {}, which must contain itself",
              rules_[barren].place)
      .error();
}

Sequence Grammar::keep_reached(Symbol root) {
  std::vector<bool> is_reached(rules_.size());
  is_reached[root] = true;
  Sequence order = {root};
  for (size_t i = 0; i < order.size(); ++i) {
    for (const Sequence& alternative : rules_[order[i]].alternatives) {
      for (const Symbol symbol : alternative) {
        if (!is_reached[symbol]) order.push_back(symbol);
        is_reached[symbol] = true;
      }
    }
  }
  for (Symbol symbol = 0; symbol < rules_.size(); ++symbol) {
    if (!is_reached[symbol]) rules_[symbol].alternatives.clear();
  }
  return order;
}

// The counts rise until they settle. Those of an overlap that contains itself never do.
Result<> Grammar::check_stacks(Sequence waiting) const {
  const std::vector<Sequence> used_by = users();
  std::vector<Stacks> stacks(rules_.size());
  std::vector<bool> is_waiting(rules_.size(), true);
  while (!waiting.empty()) {
    Sequence next;
    for (size_t i = waiting.size(); i-- > 0;) {
      const Symbol symbol = waiting[i];
      const Rule& rule = rules_[symbol];
      is_waiting[symbol] = false;
      RATEIO_TRY(budget_.spend(1 + rule.alternatives.size() / 4));
      Stacks count = count_stacks(rule.alternatives, rule.overlaps, stacks);
      count.at_most = std::max(count.at_most, rule.weight);
      if (count.at_most > kMostStacks) {
        return fail(Code::kInvalid,
                    "the schema at {} can leave more than the limit of {} alternatives open at "
                    "once; offer fewer, simplify its pattern, or start each object in a union with "
                    "a property whose "
                    "\"const\" tells it apart",
                    rule.place, kMostStacks);
      }
      if (count == stacks[symbol]) continue;
      stacks[symbol] = count;
      for (const Symbol user : used_by[symbol]) {
        if (!is_waiting[user]) next.push_back(user);
        is_waiting[user] = true;
      }
    }
    waiting = std::move(next);
  }
  return {};
}

Result<std::string> Grammar::write(const Sequence& order) const {
  constexpr size_t kLongestRepeated = 8;
  const std::vector<Sequence> used_by = users();
  std::vector<std::string> names(rules_.size());
  Sequence named;
  for (const Symbol symbol : order) {
    const std::string& terminal = rules_[symbol].terminal;
    if (!terminal.empty() && (terminal.size() <= kLongestRepeated || used_by[symbol].size() == 1)) {
      names[symbol] = terminal;
    } else {
      names[symbol] = named.empty() ? "root" : in_base(static_cast<uint32_t>(named.size()), 36, 1);
      named.push_back(symbol);
    }
  }
  std::string out;
  for (const Symbol symbol : named) {
    const Rule& rule = rules_[symbol];
    out += names[symbol] + " ::=" + rule.terminal;
    for (const Sequence& alternative : rule.alternatives) {
      if (&alternative != rule.alternatives.data()) out += '|';
      // After a bare bar, libllama would read on into the next line.
      if (alternative.empty()) out += "\"\"";
      for (const Symbol& part : alternative) {
        out.append(&part == alternative.data() ? "" : " ").append(names[part]);
      }
    }
    out += '\n';
    if (out.size() > kLongestGrammar) {
      return fail(Code::kInvalid,
                  "the schema needs a grammar of more than the limit of {} bytes; make it smaller, "
                  "or lower its \"maxItems\" and \"maxLength\"",
                  kLongestGrammar);
    }
  }
  return out;
}

Result<std::string> Grammar::print(Symbol root, std::span<const Symbol> needed) {
  const Symbol top = reserve();
  define(top, {{root}});
  RATEIO_TRY(budget_.spend(0));
  const std::vector<bool> is_productive = find_productive();
  const auto is_barren = [&](Symbol symbol) { return !is_productive[symbol]; };
  for (const Symbol symbol : needed) {
    if (is_barren(symbol)) return std::unexpected(explain(symbol, is_productive));
  }
  if (is_barren(root)) return std::unexpected(explain(root, is_productive));
  for (Rule& rule : rules_) {
    std::erase_if(rule.alternatives,
                  [&](const Sequence& symbols) { return std::ranges::any_of(symbols, is_barren); });
  }
  const Sequence order = keep_reached(top);
  RATEIO_TRY(check_stacks(order));
  return write(order);
}

}  // namespace rateio::language::schema
