#include "language/schema/regex.h"

#include <algorithm>

namespace rateio::language::schema {
namespace {

using Kind = Regex::Kind;

constexpr int kDeepestGroup = 32;

CharSet only(char32_t character) { return {{character, character}}; }
bool is_single(const CharSet& set) { return set.size() == 1 && set[0].first == set[0].last; }
bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
bool is_letter(char32_t c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

// What \d, \w and \s stand for.
CharSet named_set(char32_t name) {
  if (name == 'd') return {{'0', '9'}};
  if (name == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  CharSet spaces = {{'\t', '\r'}, {0x2000, 0x200A}};
  for (const char32_t c : std::u32string_view(U" \xA0\x1680\x2028\x2029\x202F\x205F\x3000\xFEFF")) {
    spaces.push_back({c, c});
  }
  return merged(std::move(spaces));
}

class Parser {
 public:
  explicit Parser(std::u32string_view text) : rest_(text) {}

  Result<Regex> whole() {
    Regex regex = RATEIO_TRY(choice(0));
    if (!rest_.empty()) return fail(Code::kInvalid, "a ) closes nothing");
    return regex;
  }

 private:
  bool take(std::u32string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t next() {
    const char32_t character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  Result<Regex> choice(int depth) {
    if (depth > kDeepestGroup) {
      return fail(Code::kInvalid, "its groups nest deeper than the limit of {}", kDeepestGroup);
    }
    Regex regex{Kind::kChoice};
    do {
      Regex sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        Regex part = RATEIO_TRY(atom(depth));
        sequence.parts.push_back(RATEIO_TRY(repeated(std::move(part))));
      }
      regex.parts.push_back(std::move(sequence));
    } while (take(U"|"));
    return regex;
  }

  Result<Regex> atom(int depth) {
    const auto any_of = [](CharSet set) { return Regex{Kind::kCharacter, {}, std::move(set)}; };
    if (rest_.size() > 1 && rest_[0] == '{' && (is_digit(rest_[1]) || rest_[1] == ',')) {
      return fail(Code::kInvalid, "a count repeats nothing, or has no lower bound");
    }
    switch (const char32_t character = next()) {
      case '^':
        return Regex{Kind::kStart};
      case '$':
        return Regex{Kind::kEnd};
      case '.':
        return any_of(complement(CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
      case '(':
        return group(depth);
      case '[':
        return bracket().transform(any_of);
      case '\\':
        return escape().transform(any_of);
      case '*':
      case '+':
      case '?':
        return fail(Code::kInvalid, "a {} repeats nothing", static_cast<char>(character));
      default:
        return any_of(only(character));
    }
  }

  Result<Regex> group(int depth) {
    Regex regex;
    if (take(U"?=")) {
      regex.kind = Kind::kAhead;
    } else if (take(U"?!")) {
      regex.kind = Kind::kNotAhead;
    } else if (take(U"?<=") || take(U"?<!")) {
      return fail(Code::kInvalid, "lookbehind is not supported");
    } else if (take(U"?<") || take(U"?P<")) {
      while (!rest_.empty() && !take(U">")) next();
    } else if (!take(U"?:") && take(U"?")) {
      return fail(Code::kInvalid, "flags and special groups are not supported");
    }
    regex.parts.push_back(RATEIO_TRY(choice(depth + 1)));
    if (!take(U")")) return fail(Code::kInvalid, "a ( is not closed");
    return regex;
  }

  std::optional<uint32_t> count() {
    std::optional<uint32_t> value;
    while (!rest_.empty() && is_digit(rest_[0])) {
      // Far beyond what compiles.
      value = std::min<uint32_t>(value.value_or(0) * 10 + (next() - '0'), 100'000'000);
    }
    return value;
  }

  Result<Regex> repeated(Regex part) {
    Regex regex{Kind::kRepeat};
    if (take(U"+")) {
      regex.least = 1;
    } else if (take(U"?")) {
      regex.most = 1;
    } else if (rest_.size() > 1 && is_digit(rest_[1]) && take(U"{")) {
      regex.least = count().value_or(0);
      regex.most = take(U",") ? count() : regex.least;
      if (!take(U"}") || regex.most.value_or(regex.least) < regex.least) {
        return fail(Code::kInvalid, "a count in braces is malformed");
      }
    } else if (!take(U"*")) {
      return part;
    }
    // A lazy repeat matches the same strings.
    take(U"?");
    regex.parts.push_back(std::move(part));
    return regex;
  }

  Result<CharSet> bracket_member() {
    if (rest_.empty()) return fail(Code::kInvalid, "a [ is not closed");
    if (take(U"[:")) return fail(Code::kInvalid, "POSIX classes are not supported");
    if (take(U"\\b")) return only('\b');
    if (take(U"\\")) return escape();
    return only(next());
  }

  Result<CharSet> bracket() {
    const bool is_negated = take(U"^");
    CharSet set;
    while (!take(U"]")) {
      const CharSet first = RATEIO_TRY(bracket_member());
      set.insert(set.end(), first.begin(), first.end());
      if (!is_single(first) || rest_.starts_with(U"-]") || !take(U"-")) continue;
      const CharSet last = RATEIO_TRY(bracket_member());
      if (!is_single(last) || last[0].first < first[0].first) {
        return fail(Code::kInvalid, "a range in brackets is malformed");
      }
      set.back().last = last[0].first;
    }
    set = merged(std::move(set));
    return is_negated ? complement(set) : set;
  }

  Result<char32_t> hex(size_t digits) {
    char32_t value = 0;
    for (size_t i = 0; i < digits; ++i) {
      const char32_t c = rest_.empty() ? U' ' : next();
      const size_t digit =
          std::u32string_view(U"0123456789abcdef").find(is_letter(c) ? c | 0x20 : c);
      value = value * 16 + static_cast<char32_t>(digit);
      if (digit >= 16 || value > kLastCharacter) {
        return fail(Code::kInvalid, "a hexadecimal escape is malformed");
      }
    }
    return value;
  }

  Result<char32_t> unicode_escape() {
    if (take(U"{")) {
      const char32_t value = RATEIO_TRY(hex(std::max<size_t>(rest_.find('}'), 1)));
      take(U"}");
      return value;
    }
    const char32_t high = RATEIO_TRY(hex(4));
    if (high < 0xD800 || high > 0xDBFF || !take(U"\\u")) return high;
    const char32_t low = RATEIO_TRY(hex(4));
    if (low < 0xDC00 || low > 0xDFFF) return fail(Code::kInvalid, "a surrogate has no pair");
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
  }

  Result<CharSet> escape() {
    if (rest_.empty()) return fail(Code::kInvalid, "it ends in a backslash");
    const char32_t name = next();
    if (std::u32string_view(U"dws").contains(name)) return named_set(name);
    if (std::u32string_view(U"DWS").contains(name)) return complement(named_set(name | 0x20));
    if (const size_t place = std::u32string_view(U"tnvfr").find(name); place < 5) {
      return only(static_cast<char32_t>('\t' + place));
    }
    if (name == 'x') return hex(2).transform(only);
    if (name == 'u') return unicode_escape().transform(only);
    if (name == '0' && (rest_.empty() || !is_digit(rest_[0]))) return only(0);
    if (is_digit(name) || is_letter(name)) {
      return fail(Code::kInvalid, "\\{} is not supported", static_cast<char>(name));
    }
    return only(name);
  }

  std::u32string_view rest_;
};

}  // namespace

Result<Regex> parse_regex(std::string_view text) {
  if (text.size() > kLongestPattern) {
    return fail(Code::kInvalid, "it is longer than the limit of {} bytes", kLongestPattern);
  }
  const std::u32string characters = decode(text);
  return Parser(characters).whole();
}

}  // namespace rateio::language::schema
