// libFuzzer changes bytes, which mostly breaks the syntax of JSON, YAML or CSV. So half of the time
// this changes a whole number, word or bracketed value instead.
#include <algorithm>
#include <random>
#include <string>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);  // NOLINT(*-naming)

namespace rateio::fuzz {
namespace {

constexpr auto kEdgeNumbers = std::to_array<std::string_view>({"0",
                                                               "1",
                                                               "-1",
                                                               "2",
                                                               "3",
                                                               "7",
                                                               "8",
                                                               "64",
                                                               "255",
                                                               "256",
                                                               "1000",
                                                               "65536",
                                                               "1000000",
                                                               "0.5",
                                                               "2147483647",
                                                               "2147483648",
                                                               "4294967295",
                                                               "4294967296",
                                                               "9007199254740993",
                                                               "99999999999",
                                                               "9223372036854775807",
                                                               "-9223372036854775808",
                                                               "18446744073709551615",
                                                               "1e18",
                                                               "1e38",
                                                               "1e308",
                                                               "-1e308",
                                                               "1e-9",
                                                               "1e-320",
                                                               "-0.0",
                                                               "NaN",
                                                               "inf"});
constexpr auto kEdgeValues = std::to_array<std::string_view>(
    {"null", "true", "false", "0", "[]", "{}", "[[]]", "[{}]", "[null]", R"("")", R"("\u0000")",
     R"("\ud83d\ude00\n\"")", "\"\xC3\xA9\"", "\"\xFF\""});

struct Stretch {
  size_t start = 0;
  size_t size = 0;
};

class TokenMutator {
 public:
  TokenMutator(std::string text, unsigned seed) : text_(std::move(text)), random_(seed) {}

  // Requires some text.
  std::string mutate() {
    switch (below(8)) {
      case 0:
      case 1:
      case 2:
        return put(run_of(is_digit), kEdgeNumbers[below(kEdgeNumbers.size())]);
      case 3:
        return put(run_of(is_of_word), text_of(run_of(is_of_word)));
      case 4:
        return put(value(), kEdgeValues[below(kEdgeValues.size())]);
      case 5:
        return put(value(), text_of(value()));
      case 6: {
        const Stretch item = value();
        return put(item, text_of(item) + "," + text_of(item));
      }
      default:
        return put(line(), below(2) == 0 ? "" : text_of(line()) + text_of(line()));
    }
  }

 private:
  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_of_word(char c) { return c == '_' || std::isalnum(static_cast<uint8_t>(c)) != 0; }

  size_t below(size_t count) { return random_() % count; }
  std::string text_of(Stretch at) const { return text_.substr(at.start, at.size); }
  std::string put(Stretch at, std::string_view text) const {
    return std::string(text_).replace(at.start, at.size, text);
  }

  // Each of these is the first after some place, or is empty.
  Stretch run_of(bool (*belongs)(char)) {
    size_t start = below(text_.size());
    while (start < text_.size() && !belongs(text_[start])) ++start;
    size_t end = start;
    while (start > 0 && belongs(text_[start - 1])) --start;
    while (end < text_.size() && belongs(text_[end])) ++end;
    return {start, end - start};
  }

  Stretch line() {
    const Stretch text = run_of([](char c) { return c != '\n'; });
    return {text.start, text.size + 1};
  }

  // What follows a colon or an opening bracket, up to the next comma at its depth.
  Stretch value() {
    const size_t start = text_.find_first_of(":[", below(text_.size())) + 1;
    size_t end = start;
    for (int depth = 0; end < text_.size(); ++end) {
      const char c = text_[end];
      if (depth == 0 && std::string_view(",]}\n").contains(c)) break;
      depth += int{c == '[' || c == '{'} - int{c == ']' || c == '}'};
    }
    const size_t spaces = start < end && text_[start] == ' ' ? 1 : 0;
    return {start + spaces, end - start - spaces};
  }

  const std::string text_;
  std::mt19937 random_;
};

}  // namespace
}  // namespace rateio::fuzz

// NOLINTNEXTLINE(*-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (input.empty() || input.contains('\0') || seed % 2 == 0) {
    return LLVMFuzzerMutate(data, size, most);
  }
  return rateio::fuzz::TokenMutator(std::string(input), seed)
      .mutate()
      .copy(reinterpret_cast<char*>(data), most);
}
