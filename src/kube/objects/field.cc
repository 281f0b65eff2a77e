#include "kube/objects/field.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "config/timestamp.h"

namespace rateio::kube {
namespace {

template <typename T>
const T* held(const Json* json) {
  return json ? json->as<T>() : nullptr;
}

std::optional<long double> suffix_factor(std::string_view suffix) {
  constexpr std::string_view kDecimal = "num kMGTPE";
  constexpr std::string_view kBinary = "KMGTPE";
  if (suffix.empty()) return 1;
  if (suffix.size() == 1 && suffix != " " && kDecimal.contains(suffix[0])) {
    return std::pow(1000.0L, static_cast<int>(kDecimal.find(suffix[0])) - 3);
  }
  if (suffix.size() == 2 && suffix[1] == 'i' && kBinary.contains(suffix[0])) {
    return std::pow(1024.0L, kBinary.find(suffix[0]) + 1);
  }
  return std::nullopt;
}

}  // namespace

Field Field::operator[](std::string_view name) const {
  const Json* found = json_ ? json_->find(name) : nullptr;
  return found ? Field(*found) : Field();
}

std::string_view Field::text() const {
  const auto* value = held<std::string>(json_);
  return value ? *value : std::string_view();
}

bool Field::is_true() const {
  const auto* value = held<bool>(json_);
  return value && *value;
}

std::optional<int64_t> Field::integer() const {
  const auto* value = held<int64_t>(json_);
  return value ? std::optional(*value) : std::nullopt;
}

std::optional<double> Field::number() const {
  if (const auto* value = held<double>(json_)) return *value;
  return integer();
}

std::optional<Duration> Field::timestamp() const {
  if (text().empty()) return std::nullopt;
  return config::parse_timestamp(text()).and_then(&config::Timestamp::day_first);
}

std::vector<Field> Field::items() const {
  const auto* values = held<Json::Array>(json_);
  return values ? std::vector<Field>(values->begin(), values->end()) : std::vector<Field>();
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  std::vector<std::pair<std::string_view, Field>> found;
  if (const auto* values = held<Json::Object>(json_)) {
    for (const auto& [name, value] : *values) found.emplace_back(name, value);
  }
  return found;
}

std::vector<std::string> Field::strings() const {
  std::vector<std::string> found;
  for (const Field item : items()) found.push_back(item.string());
  return found;
}

TextMap Field::text_map() const {
  TextMap found;
  for (const auto& [name, value] : members()) found.emplace(name, value.text());
  return found;
}

Json object(std::initializer_list<std::pair<std::string_view, Literal>> members) {
  Json::Object made;
  for (const auto& [name, value] : members) made.emplace_back(name, value.json);
  return {std::move(made)};
}

Json array(std::initializer_list<Literal> items) { return array_of(items, std::identity()); }

Json& member(Json& json, std::string_view name) {
  if (!json.as<Json::Object>()) json = object();
  Json::Object& members = *json.as<Json::Object>();
  for (auto& [known, value] : members) {
    if (known == name) return value;
  }
  return members.emplace_back(name, Json()).second;
}

void append(Json& json, Literal item) {
  if (!json.as<Json::Array>()) json = array();
  json.as<Json::Array>()->push_back(std::move(item.json));
}

std::string to_timestamp(Duration time, bool has_microseconds) {
  namespace chrono = std::chrono;
  const chrono::sys_time<Duration> moment(time);
  return has_microseconds ? fmt::format("{:%FT%TZ}", chrono::floor<chrono::microseconds>(moment))
                          : fmt::format("{:%FT%TZ}", chrono::floor<chrono::seconds>(moment));
}

Result<int64_t> read_millis(Field quantity) {
  const std::string written =
      quantity.number() ? wire::to_string(*quantity.json()) : std::string(trim(quantity.text()));
  const char* end = written.data() + written.size();
  long double value = 0;
  const auto [rest, problem] =
      std::from_chars(written.data() + (written.starts_with('+') ? 1 : 0), end, value);
  const std::optional<long double> factor = suffix_factor({rest, end});
  if (problem != std::errc() || !factor || !std::isfinite(value)) {
    return fail(Code::kInvalid, "is {}, which is no quantity such as 2, 500m or 4Gi",
                quote(written));
  }
  if (value < 0) return fail(Code::kInvalid, "is {}, which is negative", quote(written));
  // A decimal fraction is not exact, and must not be rounded up for that.
  const long double millis = std::ceil(value * *factor * 1000 * (1 - 1e-18L));
  if (millis > 0x1p62L) return fail(Code::kInvalid, "is {}, which is too large", quote(written));
  return static_cast<int64_t>(millis);
}

}  // namespace rateio::kube
