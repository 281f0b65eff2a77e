#include "language/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "language/jinja/characters.h"
#include "language/jinja/value.h"

namespace rateio::language::jinja {
namespace {

using Lexeme = Token::Kind;
constexpr size_t kNotFound = std::string_view::npos;

// As Jinja reads it: every line break is \n, and the last is dropped.
std::string normalized(std::string_view source) {
  std::string out;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") out += source[i] == '\r' ? '\n' : source[i];
  }
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

// Where `text` starts with "{% name %}", the length of that up to its closing sign. Otherwise 0.
size_t bare_tag(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%")) return 0;
  const bool has_sign = text.starts_with("{%-") || text.starts_with("{%+");
  std::string_view rest = without_leading_space(text.substr(has_sign ? 3 : 2));
  if (!rest.starts_with(name)) return 0;
  rest = without_leading_space(rest.substr(name.size()));
  const bool closes = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return closes ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  Lexer(std::string_view source, uint32_t& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() && {
    while (true) {
      size_t tag = rest_.find('{');
      while (tag != kNotFound && rest_.substr(tag + 1, 1).find_first_of("{%#") == kNotFound) {
        tag = rest_.find('{', tag + 1);
      }
      text(std::min(tag, rest_.size()));
      if (rest_.empty()) break;
      if (rest_.starts_with("{#")) {
        comment();
      } else if (const size_t size = bare_tag(rest_, "raw"); size != 0) {
        raw(size);
      } else {
        code();
      }
    }
    add(Lexeme::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void add(Lexeme kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<uint32_t>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view prefix) {
    return rest_.starts_with(prefix) && !take(prefix.size()).empty();
  }

  void skip_space() { take(rest_.size() - without_leading_space(rest_).size()); }

  // What stands before a tag, or before the end.
  void text(size_t size) {
    const bool starts_line =
        rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string_view kept = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size, 3);
    if (tag.ends_with('-')) {
      kept = without_trailing_space(kept);
    } else if (!tag.empty() && !tag.starts_with("{{") && !tag.ends_with('+')) {
      const size_t last_line = kept.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && without_leading_space(kept.substr(last_line)).empty()) {
        kept = kept.substr(0, last_line);
      }
    }
    if (!kept.empty()) add(Lexeme::kText, kept);
    take(size);
  }

  void open() {
    take(2);
    if (!accept("-")) accept("+");
  }

  // Takes `closer`, with its sign and the space that goes with it, if it comes next.
  bool close(std::string_view closer) {
    const bool has_sign = rest_.starts_with('-') || (rest_.starts_with('+') && closer != "}}");
    if (!rest_.substr(size_t{has_sign}).starts_with(closer)) return false;
    const char sign = take(closer.size() + size_t{has_sign})[0];
    if (sign == '-') skip_space();
    if (!has_sign && closer != "}}") accept("\n");
    return true;
  }

  void comment() {
    open();
    const size_t end = rest_.find("#}");
    if (end == kNotFound) refuse("a comment is never closed");
    take(end > 0 ? end - 1 : 0);
    while (!close("#}")) take(1);
  }

  void raw(size_t opening) {
    take(opening);
    if (!accept("%}")) close("%}");
    size_t end = rest_.find("{%");
    while (end != kNotFound && bare_tag(rest_.substr(end), "endraw") == 0) {
      end = rest_.find("{%", end + 2);
    }
    if (end == kNotFound) refuse(R"("raw" has no "endraw")");
    text(end);
    take(bare_tag(rest_, "endraw"));
    close("%}");
  }

  void code() {
    const bool is_output = rest_.starts_with("{{");
    const std::string_view closer = is_output ? "}}" : "%}";
    const uint32_t opened = line_;
    add(is_output ? Lexeme::kOpenOutput : Lexeme::kOpenTag, rest_.substr(0, 2));
    open();
    // Within a dict, "}}" closes no tag.
    int braces = 0;
    while (true) {
      skip_space();
      const uint32_t line = line_;
      if (braces <= 0 && close(closer)) {
        tokens_.push_back({Lexeme::kClose, std::string(closer), line});
        return;
      }
      if (rest_.empty()) {
        line_ = opened;
        refuse("a tag is never closed with {}", quote(closer));
      }
      braces += int{rest_[0] == '{'} - int{rest_[0] == '}'};
      token();
    }
  }

  void token() {
    const char first = rest_[0];
    if (first == '"' || first == '\'') {
      string();
    } else if (is_digit(first)) {
      number();
    } else if (is_letter(first) || first == '_') {
      const auto in_name = [](char c) { return is_letter(c) || is_digit(c) || c == '_'; };
      const size_t size = std::ranges::find_if_not(rest_, in_name) - rest_.begin();
      if (size > kLongestName) refuse("a name is longer than the limit of {} bytes", kLongestName);
      add(Lexeme::kName, take(size));
    } else if (std::string_view("+-*/%~()[]{}<>=!.,:|").contains(first)) {
      const std::string_view two = rest_.substr(0, 2);
      const bool is_pair =
          two == "//" || two == "**" || two == "==" || two == "!=" || two == "<=" || two == ">=";
      add(Lexeme::kSymbol, take(is_pair ? 2 : 1));
    } else {
      refuse("unexpected {}", quote(first_character(rest_)));
    }
  }

  void number() {
    const auto digits_at = [&](size_t i) { return i < rest_.size() && is_digit(rest_[i]); };
    const auto after_digits = [&](size_t i) {
      return std::min(rest_.find_first_not_of("0123456789_", i), rest_.size());
    };
    size_t size = after_digits(0);
    // In "a.0.1" each number is an index.
    const bool is_index = tokens_.back().kind == Lexeme::kSymbol && tokens_.back().text == ".";
    if (!is_index && digits_at(size + 1) && rest_[size] == '.') size = after_digits(size + 1);
    if (size + 1 < rest_.size() && (rest_[size] == 'e' || rest_[size] == 'E')) {
      const size_t digits = size + 1 + size_t{rest_[size + 1] == '-' || rest_[size + 1] == '+'};
      if (digits_at(digits)) size = after_digits(digits);
    }
    add(Lexeme::kNumber, take(size));
    std::erase(tokens_.back().text, '_');
  }

  void string() {
    const uint32_t opened = line_;
    const std::string_view closer = take(1);
    std::string text;
    while (!accept(closer)) {
      if (rest_.empty()) {
        line_ = opened;
        refuse("a string is never closed");
      }
      if (accept("\\")) {
        escape(text);
      } else {
        text += take(1);
      }
    }
    tokens_.push_back({Lexeme::kString, std::move(text), opened});
  }

  void escape(std::string& out) {
    if (rest_.empty() || accept("\n")) return;
    if (const size_t named = std::string_view(R"(ntrabfv\'")").find(rest_[0]); named != kNotFound) {
      out += "\n\t\r\a\b\f\v\\'\""[named];
      take(1);
    } else if (const size_t hex = std::string_view("xuU").find(rest_[0]); hex != kNotFound) {
      take(1);
      append_character(out, coded(size_t{2} << hex, 16));
    } else if (const std::string_view next = rest_.substr(0, 3); next[0] >= '0' && next[0] <= '7') {
      append_character(out, coded(std::min(next.find_first_not_of("01234567"), next.size()), 8));
    } else {
      out += '\\';
    }
  }

  char32_t coded(size_t size, int base) {
    const std::string_view digits = take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, base).ptr;
    if (digits.size() < size || end != digits.end() || code > 0x10FFFF || code >> 11 == 0x1B) {
      refuse("the escape of {} is no character", quote(digits));
    }
    return code;
  }

  std::string_view source_;
  std::string_view rest_;
  uint32_t& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, uint32_t& line) {
  return Lexer(normalized(source), line).run();
}

}  // namespace rateio::language::jinja
