#include "wire/json_pointer.h"

#include <charconv>

#include "base/number.h"

namespace rateio::wire {

std::string pointer_to(std::string pointer, std::string_view name) {
  pointer += '/';
  for (const char c : name) {
    if (c == '~' || c == '/') {
      pointer += c == '~' ? "~0" : "~1";
    } else {
      pointer += c;
    }
  }
  return pointer;
}

std::string unescape_pointer(std::string_view part) {
  std::string name;
  for (size_t i = 0; i < part.size(); ++i) {
    const std::string_view rest = part.substr(i + 1, 2);
    unsigned char byte = 0;
    if (part[i] == '%' && rest.size() == 2 &&
        std::from_chars(rest.begin(), rest.end(), byte, 16).ptr == rest.end()) {
      name += static_cast<char>(byte);
      i += 2;
    } else if (part[i] == '~' && (rest.starts_with('0') || rest.starts_with('1'))) {
      name += part[++i] == '0' ? '~' : '/';
    } else {
      name += part[i];
    }
  }
  return name;
}

const Json* child_of(const Json& parent, std::string_view name) {
  const auto* items = parent.as<Json::Array>();
  if (items == nullptr) return parent.find(name);
  const std::optional<size_t> index = parse_as<size_t>(name);
  return index && *index < items->size() ? &(*items)[*index] : nullptr;
}

}  // namespace rateio::wire
