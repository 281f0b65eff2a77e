#include "api/upstream/members.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "wire/json.h"
#include "wire/json_response.h"

namespace rateio::api::upstream {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// The place of the quote that ends the string which starts at `at`.
size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size(); ++at) {
    if (text[at] == '"') return at;
    if (text[at] == '\\') ++at;
  }
  return kNowhere;
}

// The length of the value at the start, up to its comma or the end.
size_t length_of_value(std::string_view text) {
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == ',' && depth == 0) return at;
    if (c == '"') at = end_of_string(text, at);
    if (c == '[' || c == '{') ++depth;
    if (at == kNowhere || ((c == ']' || c == '}') && depth-- == 0)) return kNowhere;
  }
  return depth == 0 ? text.size() : kNowhere;
}

}  // namespace

std::optional<Members> Members::of(std::string_view json) {
  json = trim(json);
  if (!json.starts_with('{') || !json.ends_with('}')) return std::nullopt;
  Members found;
  for (std::string_view rest = trim(json.substr(1, json.size() - 2)); !rest.empty();) {
    const size_t name_end = rest.starts_with('"') ? end_of_string(rest, 0) : kNowhere;
    if (name_end == kNowhere) return std::nullopt;
    const std::string_view name = found.plain_name(rest.substr(0, name_end + 1));
    rest = trim(rest.substr(name_end + 1));
    const size_t length = rest.starts_with(':') ? length_of_value(rest) : kNowhere;
    if (length == kNowhere) return std::nullopt;
    found.members_.push_back({name, trim(rest.substr(1, length - 1))});
    rest = trim(rest.substr(std::min(length + 1, rest.size())));
  }
  return found;
}

std::string_view Members::plain_name(std::string_view quoted) {
  if (quoted.contains('\\')) {
    const Result<wire::Json> name = wire::parse_json(quoted);
    if (name) quoted = owned_.emplace_back(wire::to_string(*name));
  }
  return quoted.substr(1, quoted.size() - 2);
}

std::string_view Members::operator[](std::string_view name) const {
  for (const Member& member : members_ | std::views::reverse) {
    if (member.name == name) return member.value;
  }
  return "null";
}

void Members::set(std::string_view name, std::string json) {
  const auto place =
      std::ranges::find_if(
          members_, [&](const Member& member) { return equal_ignoring_case(member.name, name); }) -
      members_.begin();
  erase(name);
  members_.insert(members_.begin() + place, {name, owned_.emplace_back(std::move(json))});
}

void Members::erase(std::string_view name) {
  std::erase_if(members_,
                [&](const Member& member) { return equal_ignoring_case(member.name, name); });
}

std::string Members::to_json() const {
  size_t size = 2;
  for (const auto& [name, value] : members_) size += name.size() + value.size() + 4;
  std::string json = "{";
  json.reserve(size);
  for (const auto& [name, value] : members_) {
    json.append(json.size() > 1 ? ",\"" : "\"").append(name).append("\":").append(value);
  }
  json += '}';
  return json;
}

}  // namespace rateio::api::upstream
