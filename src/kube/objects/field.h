// Reads and builds the JSON of API objects, where a missing field means its zero value.
#pragma once

#include <concepts>
#include <initializer_list>
#include <map>
#include <optional>
#include <ranges>
#include <span>

#include "base/units.h"
#include "wire/json.h"

namespace rateio::kube {

using wire::Json;
using TextMap = std::map<std::string, std::string, std::less<>>;

// A view of a value that may be absent. One of another type reads as if it were.
class Field {
 public:
  Field() = default;
  Field(const Json& json) : json_(&json) {}
  Field(Json&&) = delete;

  Field operator[](std::string_view name) const;
  // Neither absent nor null.
  explicit operator bool() const { return json_ && !json_->is_null(); }
  const Json* json() const { return json_; }

  std::string_view text() const;
  std::string string() const { return std::string(text()); }
  bool is_true() const;
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;
  // Such as "2027-01-02T08:30:00Z", as the time since 1970.
  std::optional<Duration> timestamp() const;

  std::vector<Field> items() const;
  std::vector<std::pair<std::string_view, Field>> members() const;
  std::vector<std::string> strings() const;
  TextMap text_map() const;

 private:
  const Json* json_ = nullptr;
};

// Whatever can stand in a literal: object({{"name", name}, {"ports", array({80, 443})}}).
struct Literal {
  Json json;

  Literal(Json value) : json(std::move(value)) {}
  Literal(std::nullptr_t) {}
  Literal(std::same_as<bool> auto value) : json{value} {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Literal(T value) : json{static_cast<int64_t>(value)} {}
  Literal(double value) : json{value} {}
  Literal(const char* value) : json{std::string(value)} {}
  Literal(std::string_view value) : json{std::string(value)} {}
  Literal(std::string value) : json{std::move(value)} {}
};

Json object(std::initializer_list<std::pair<std::string_view, Literal>> members = {});
Json array(std::initializer_list<Literal> items = {});

Json array_of(const std::ranges::range auto& items, const auto& write) {
  Json::Array written;
  for (const auto& item : items) written.push_back(Literal(write(item)).json);
  return {std::move(written)};
}

// The member, which is added if it is missing. What is no object becomes one.
Json& member(Json& json, std::string_view name);
// What is no array becomes one.
void append(Json& json, Literal item);

// A time since 1970 as the API writes it: in whole seconds, or for a MicroTime in microseconds.
std::string to_timestamp(Duration time, bool has_microseconds = false);

// "500m", "4Gi", "1e3" or a number, in thousandths, rounded up. An error is a predicate.
Result<int64_t> read_millis(Field quantity);

}  // namespace rateio::kube
