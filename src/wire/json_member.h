// Reads the members of someone else's JSON, where one of another type is as good as absent.
#pragma once

#include <span>

#include "wire/json.h"

namespace rateio::wire {

template <typename T>
const T* member_as(const Json& object, std::string_view name) {
  const Json* found = object.find(name);
  return found != nullptr ? found->as<T>() : nullptr;
}

inline std::string text_in(const Json& object, std::string_view name) {
  const auto* text = member_as<std::string>(object, name);
  return text != nullptr ? *text : "";
}

inline std::span<const Json> items_in(const Json& object, std::string_view name) {
  const auto* items = member_as<Json::Array>(object, name);
  return items != nullptr ? std::span(*items) : std::span<const Json>();
}

}  // namespace rateio::wire
