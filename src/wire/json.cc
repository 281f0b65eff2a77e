#include "wire/json.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_map>

#include "wire/json_response.h"

namespace rateio::wire {
namespace {

namespace dom = simdjson::dom;

std::unexpected<Error> too_deep() {
  return fail(Code::kInvalid, "the JSON is nested deeper than the limit of {}", kDeepestJson);
}

// simdjson refuses a whole number beyond 64 bits, but reads it once it has a fraction.
std::string with_fractions(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '"') {
      while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
      ++length;
    } else {
      length = std::max<size_t>(text.find_first_not_of("+-.0123456789Ee"), 1);
    }
    const std::string_view token = text.substr(0, length);
    text.remove_prefix(token.size());
    out += token;
    int64_t whole = 0;
    const auto [end, error] = std::from_chars(token.begin(), token.end(), whole);
    if (error == std::errc::result_out_of_range && end == token.end()) out += ".0";
  }
  return out;
}

class Builder {
 public:
  // `depth` counts the arrays and objects around it.
  Result<Json> build(dom::element element, size_t depth) {
    if (++values_ > kMostJsonValues) {
      return fail(Code::kTooLarge, "the JSON has more than the limit of {} values",
                  kMostJsonValues);
    }
    // simdjson does not count an empty one.
    if (depth == kDeepestJson && (element.is_array() || element.is_object())) return too_deep();
    switch (element.type()) {
      case dom::element_type::ARRAY:
        return build_array(element.get_array().value_unsafe(), depth + 1);
      case dom::element_type::OBJECT:
        return build_object(element.get_object().value_unsafe(), depth + 1);
      case dom::element_type::STRING:
        return Json{std::string(element.get_string().value_unsafe())};
      case dom::element_type::INT64:
        return Json{element.get_int64().value_unsafe()};
      case dom::element_type::BOOL:
        return Json{element.get_bool().value_unsafe()};
      case dom::element_type::NULL_VALUE:
        return Json{};
      default:
        return Json{element.get_double().value_unsafe()};
    }
  }

 private:
  Result<Json> build_array(dom::array items, size_t depth) {
    Json::Array array;
    for (const dom::element item : items) array.push_back(RATEIO_TRY(build(item, depth)));
    return Json{std::move(array)};
  }

  Result<Json> build_object(dom::object members, size_t depth) {
    Json::Object object;
    std::unordered_map<std::string_view, size_t> places;
    for (const dom::key_value_pair member : members) {
      const auto [place, is_new] = places.try_emplace(member.key, object.size());
      if (is_new) object.emplace_back(member.key, Json{});
      object[place->second].second = RATEIO_TRY(build(member.value, depth));
    }
    return Json{std::move(object)};
  }

  size_t values_ = 0;
};

struct Printer {
  std::string& out;

  void operator()(std::nullptr_t) const { out += "null"; }
  void operator()(bool value) const { out += value ? "true" : "false"; }
  void operator()(int64_t value) const { out += std::to_string(value); }
  void operator()(double value) const {
    const std::string text = fmt::format("{}", value);
    out += text;
    if (text.find_first_of(".e") == std::string::npos) out += ".0";
  }
  void operator()(const std::string& text) const { append_json_string(out, text); }
  void operator()(const Json::Array& items) const {
    out += '[';
    for (const Json& item : items) {
      if (&item != items.data()) out += ',';
      append_json(out, item);
    }
    out += ']';
  }
  void operator()(const Json::Object& members) const {
    out += '{';
    for (const auto& member : members) {
      if (&member != members.data()) out += ',';
      append_json_string(out, member.first);
      append_json(out += ':', member.second);
    }
    out += '}';
  }
};

}  // namespace

bool Json::operator==(const Json& other) const = default;

const Json* Json::find(std::string_view name) const {
  const auto* members = as<Object>();
  if (members == nullptr) return nullptr;
  const auto found = std::ranges::find(*members, name, &Object::value_type::first);
  return found == members->end() ? nullptr : &found->second;
}

Result<Json> parse_json(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  // An empty view may be null, which simdjson would pass to memcpy.
  if (text.empty()) text = "";
  dom::parser parser;
  dom::element root;
  simdjson::error_code error = parser.allocate(text.size(), kDeepestJson + 1);
  if (error == simdjson::SUCCESS) error = parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::NUMBER_ERROR || error == simdjson::BIGINT_ERROR) {
    error = parser.parse(with_fractions(text)).get(root);
  }
  if (error == simdjson::DEPTH_ERROR) return too_deep();
  if (error == simdjson::MEMALLOC) return fail(Code::kInternal, "there is no memory to read it");
  if (error != simdjson::SUCCESS) {
    if (error == simdjson::STRING_ERROR) {
      return fail(
          Code::kInvalid,
          "it is not valid JSON: a string has an unknown escape, or half of a surrogate pair");
    }
    if (error == simdjson::INCOMPLETE_ARRAY_OR_OBJECT)
      return fail(Code::kInvalid, "it is not valid JSON: it ends too soon");
    const std::string_view reason = simdjson::error_message(error);
    // Each starts with the name of its code.
    const size_t colon = reason.find(": ");
    return fail(Code::kInvalid, "it is not valid JSON: {}",
                reason.substr(colon == std::string_view::npos ? 0 : colon + 2));
  }
  return Builder().build(root, 0);
}

void append_json(std::string& out, const Json& json) { std::visit(Printer{out}, json.value); }

std::string to_string(const Json& json) {
  std::string text;
  append_json(text, json);
  return text;
}

std::string_view type_name(const Json& json) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"null", "a boolean", "a number", "a number", "a string", "an array", "an object"});
  return kNames[json.value.index()];
}

}  // namespace rateio::wire
