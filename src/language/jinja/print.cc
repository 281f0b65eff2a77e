#include "language/jinja/print.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "language/jinja/characters.h"

namespace rateio::language::jinja {
namespace {

constexpr char32_t kMark = 0xFDD0;

std::string float_text(double number) {
  std::string text = fmt::format("{}", number);
  if (std::isfinite(number) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

// Each escape is empty for a character that stands for itself.
std::string json_escape(char32_t code, bool ensure_ascii) {
  constexpr std::u32string_view kNamed = U"\"\\\n\r\t\b\f";
  if (const size_t i = kNamed.find(code); i < kNamed.size()) return {'\\', R"("\nrtbf)"[i]};
  if (code >= ' ' && (code < 0x7F || !ensure_ascii || code == kMark)) return {};
  if (code < 0x10000) return fmt::format("\\u{:04x}", uint32_t{code});
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

std::string python_escape(std::string_view character, char quote) {
  constexpr std::u32string_view kNamed = U"\\\n\r\t";
  const uint32_t code = code_point(character);
  if (character[0] == quote) return {'\\', quote};
  if (const size_t i = kNamed.find(code); i < kNamed.size()) return {'\\', R"(\nrt)"[i]};
  if (code < ' ' || (code >= 0x7F && code <= 0xA0)) return fmt::format("\\x{:02x}", code);
  return code > 0xFF && is_space(character) ? fmt::format("\\u{:04x}", code) : "";
}

template <typename Escape, typename Write>
void write_quoted(std::string_view text, char quote, Escape escape, Write write) {
  write(std::string_view(&quote, 1));
  size_t written = 0;
  for (size_t at = 0; at < text.size();) {
    if (const char c = text[at]; c >= ' ' && c <= '~' && c != quote && c != '\\') {
      ++at;
      continue;
    }
    const std::string_view character = first_character(text.substr(at));
    if (const std::string escaped = escape(character); !escaped.empty()) {
      write(text.substr(written, at - written));
      write(escaped);
      written = at + character.size();
    }
    at += character.size();
  }
  write(text.substr(written));
  write(std::string_view(&quote, 1));
}

class Printer {
 public:
  explicit Printer(Heap& heap, const JsonStyle& style = {}) : heap_(heap), style_(style) {}

  void repr(const Value& value) {
    const Heap::Level level(heap_);
    if (const auto* text = value.as<std::string_view>()) {
      const char quote = text->contains('\'') && !text->contains('"') ? '"' : '\'';
      quoted(*text, quote, [&](std::string_view c) { return python_escape(c, quote); });
    } else if (const List* list = value.list()) {
      repr_list(*list);
    } else if (const Dict* dict = value.dict()) {
      write("{");
      for (const Dict::Entry& entry : dict->entries()) {
        if (&entry != dict->entries().data()) write(", ");
        repr(entry.key);
        write(": ");
        repr(entry.value);
      }
      write("}");
    } else {
      write(value.is<Undefined>() ? "Undefined" : text_of(heap_, value));
    }
  }

  void json(const Value& value, size_t depth) {
    const Heap::Level level(heap_);
    if (const auto* text = value.as<std::string_view>()) {
      quoted(*text, '"',
             [&](std::string_view c) { return json_escape(code_point(c), style_.ensure_ascii); });
    } else if (const List* list = value.list()) {
      write("[");
      for (const Value& item : list->items) {
        if (&item != list->items.data()) write(style_.after_item);
        new_line(depth + 1);
        json(item, depth + 1);
      }
      if (!list->items.empty()) new_line(depth);
      write("]");
    } else if (const Dict* dict = value.dict()) {
      json_object(*dict, depth);
    } else {
      write(json_scalar(value));
    }
  }

  std::string_view finish() { return heap_.joined({}, out_); }

 private:
  void write(std::string_view text) { heap_.append(out_, text); }

  template <typename Escape>
  void quoted(std::string_view text, char quote, Escape escape) {
    heap_.spend_on_scan(text.size());
    write_quoted(text, quote, escape, [&](std::string_view piece) { write(piece); });
  }

  void repr_list(const List& list) {
    write(list.is_tuple ? "(" : "[");
    for (const Value& item : list.items) {
      if (&item != list.items.data()) write(", ");
      repr(item);
    }
    if (list.is_tuple && list.items.size() == 1) write(",");
    write(list.is_tuple ? ")" : "]");
  }

  std::string_view json_scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return is_true(value) ? "true" : "false";
    if (!value.number()) refuse("cannot write {} as JSON", describe(value));
    return text_of(heap_, value);
  }

  void json_object(const Dict& dict, size_t depth) {
    std::span<const Dict::Entry> entries = dict.entries();
    std::pmr::vector<Dict::Entry> sorted(&heap_);
    if (style_.sort_keys) {
      sorted.assign(entries.begin(), entries.end());
      // Unlike sort(), it stays in bounds when a NaN upsets the order.
      std::ranges::stable_sort(sorted, [&](const Dict::Entry& a, const Dict::Entry& b) {
        return less(heap_, a.key, b.key);
      });
      entries = sorted;
    }
    write("{");
    for (const Dict::Entry& entry : entries) {
      if (&entry != entries.data()) write(style_.after_item);
      new_line(depth + 1);
      json(entry.key.is<std::string_view>() ? entry.key : Value{json_scalar(entry.key)}, depth);
      write(style_.after_key);
      json(entry.value, depth + 1);
    }
    if (!entries.empty()) new_line(depth);
    write("}");
  }

  void new_line(size_t depth) {
    if (!style_.indent) return;
    write("\n");
    for (size_t i = 0; i < depth; ++i) write(*style_.indent);
  }

  Heap& heap_;
  JsonStyle style_;
  std::string out_;
};

void append_json_string(std::string& out, std::string_view text) {
  write_quoted(
      text, '"', [](std::string_view c) { return json_escape(code_point(c), false); },
      [&](std::string_view piece) { out += piece; });
}

}  // namespace

std::string_view text_of(Heap& heap, const Value& value) {
  if (const auto* text = value.as<std::string_view>()) return *text;
  if (value.is<Undefined>()) return "";
  if (value.is<None>()) return "None";
  if (value.is<bool>()) return is_true(value) ? "True" : "False";
  if (const auto* whole = value.as<int64_t>()) return heap.joined({}, std::to_string(*whole));
  if (const auto* number = value.as<double>()) return heap.joined({}, float_text(*number));
  if (!value.list() && !value.dict()) refuse("cannot print {}", describe(value));
  return repr_of(heap, value);
}

std::string_view repr_of(Heap& heap, const Value& value) {
  Printer printer(heap);
  printer.repr(value);
  return printer.finish();
}

std::string_view json_of(Heap& heap, const Value& value, const JsonStyle& style) {
  Printer printer(heap, style);
  printer.json(value, 0);
  return printer.finish();
}

void append_spaced_json(std::string& out, const wire::Json& json) {
  if (const auto* text = json.as<std::string>()) {
    append_json_string(out, *text);
  } else if (const auto* items = json.as<wire::Json::Array>()) {
    out += '[';
    for (const wire::Json& item : *items) {
      append_spaced_json(out += &item == items->data() ? "" : ", ", item);
    }
    out += ']';
  } else if (const auto* members = json.as<wire::Json::Object>()) {
    out += '{';
    for (const auto& member : *members) {
      append_json_string(out += &member == members->data() ? "" : ", ", member.first);
      append_spaced_json(out += ": ", member.second);
    }
    out += '}';
  } else {
    wire::append_json(out, json);
  }
}

}  // namespace rateio::language::jinja
