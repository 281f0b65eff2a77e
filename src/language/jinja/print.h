// Values as text, as Python writes them. U+FDD0, which marks a client's text, is never escaped.
#pragma once

#include "language/jinja/value.h"

namespace rateio::language::jinja {

// As str() and repr().
std::string_view text_of(Heap& heap, const Value& value);
std::string_view repr_of(Heap& heap, const Value& value);

// The parameters of json.dumps().
struct JsonStyle {
  std::optional<std::string_view> indent;
  std::string_view after_item = ", ";
  std::string_view after_key = ": ";
  bool ensure_ascii = false;
  bool sort_keys = false;
};

std::string_view json_of(Heap& heap, const Value& value, const JsonStyle& style);

// As json_of() in its default style, for a document whose size is already limited.
void append_spaced_json(std::string& out, const wire::Json& json);

}  // namespace rateio::language::jinja
