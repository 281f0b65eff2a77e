// A JSON document as a tree, for requests whose shape is the client's to choose. simdjson parses
// it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"

namespace rateio::wire {

inline constexpr size_t kDeepestJson = 64;
inline constexpr size_t kMostJsonValues = size_t{1} << 21;

struct Json {
  using Array = std::vector<Json>;
  // In the order written. No two have the same name.
  using Object = std::vector<std::pair<std::string, Json>>;

  // Strings are UTF-8, and numbers are finite.
  std::variant<std::nullptr_t, bool, int64_t, double, std::string, Array, Object> value;

  // Null where it is of another type.
  template <typename T>
  const T* as() const {
    return std::get_if<T>(std::addressof(value));
  }
  template <typename T>
  T* as() {
    return std::get_if<T>(std::addressof(value));
  }
  bool is_null() const { return value.index() == 0; }

  // Null where it is no object, or has no such member.
  const Json* find(std::string_view name) const;

  bool operator==(const Json& other) const;
};

// Clang must meet Json's destructor before it completes an Object's pair, which any operator on
// `value` above would make it do.
static_assert(Json{}.value.index() == 0);

// Of a repeated name, the last value counts. A whole number beyond int64_t becomes a double.
Result<Json> parse_json(std::string_view text);

// With no spaces.
void append_json(std::string& out, const Json& json);
std::string to_string(const Json& json);

// For a message: "null", "a boolean", "a number", "a string", "an array" or "an object".
std::string_view type_name(const Json& json);

}  // namespace rateio::wire
