// Writes reports as JSON that a person can read too. Each function gives a whole value.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <ranges>

#include "base/text.h"
#include "wire/json_response.h"

namespace rateio::wire::json_text {

// Each is a name that needs no escape, and a value that is already JSON.
using Fields = std::vector<std::pair<std::string_view, std::string>>;

inline std::string text(std::string_view value) {
  std::string json;
  append_json_string(json, is_utf8(value) ? std::string(value) : printable(value));
  return json;
}

inline std::string number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{:.9g}", *value) : "null";
}

inline std::string boolean(bool value) { return value ? "true" : "false"; }

inline std::string object(const Fields& fields) {
  std::string json = "{";
  for (const auto& [name, value] : fields) {
    json += fmt::format(R"({}"{}": {})", json.size() > 1 ? ", " : "", name, value);
  }
  return json + "}";
}

// `gap` goes before each item.
std::string list(const std::ranges::range auto& items, const auto& write,
                 std::string_view gap = "") {
  std::string json = "[";
  for (const auto& item : items) {
    json += fmt::format("{}{}{}", json.size() > 1 ? "," : "", gap, write(item));
  }
  return json + "]";
}

}  // namespace rateio::wire::json_text
