#pragma once

#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>

namespace rateio {

// The number that is all of `text`, with no space and no "+", if a T can hold it. For a
// floating-point T, "inf" and "nan" are numbers too.
template <typename T>
std::optional<T> parse_as(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

template <typename T>
std::optional<T> parse_finite(std::string_view text) {
  const std::optional<T> number = parse_as<T>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

}  // namespace rateio
