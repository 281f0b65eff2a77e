// As much of the fmt library as the product's device code uses, which lets that code build
// unchanged where fmt is not installed: "{}", and "{:02x}" or "{:.3f}" for a number.
#pragma once

#include <functional>
#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the library's names
namespace fmt {

using string_view = std::string_view;
using format_args = std::vector<std::function<void(std::ostream&)>>;

template <typename...>
struct text_of {
  text_of(const char* literal) : text(literal) {}
  string_view get() const { return text; }
  string_view text;
};

template <typename... Args>
using format_string = text_of<std::type_identity_t<Args>...>;

template <typename... Args>
format_args make_format_args(const Args&... args) {
  return {[&args](std::ostream& out) {
    if constexpr (std::is_same_v<Args, unsigned char>) {
      out << unsigned{args};
    } else {
      out << args;
    }
  }...};
}

inline std::string vformat(string_view pattern, const format_args& args) {
  std::string text;
  for (const auto& write : args) {
    const size_t open = pattern.find('{');
    const size_t close = pattern.find('}', open);
    const std::string spec(pattern.substr(open + 1, close - open - 1));
    std::ostringstream out;
    if (spec.ends_with('x')) {
      out << std::hex << std::setfill('0') << std::setw(std::stoi(spec.substr(1)));
    }
    if (spec.ends_with('f')) out << std::fixed << std::setprecision(std::stoi(spec.substr(2)));
    write(out);
    text.append(pattern.substr(0, open)).append(out.str());
    pattern.remove_prefix(close + 1);
  }
  return text.append(pattern);
}

template <typename... Args>
std::string format(string_view pattern, const Args&... args) {
  return vformat(pattern, fmt::make_format_args(args...));
}

}  // namespace fmt
// NOLINTEND(readability-identifier-naming)
