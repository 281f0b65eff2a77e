// The methods of Python's strings. Only ASCII has cases and digits.
#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "language/jinja/builtins.h"
#include "language/jinja/characters.h"
#include "language/jinja/operators.h"
#include "language/jinja/print.h"

namespace rateio::language::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view self_of(const Call& call) { return text_of(call.heap, call.self); }

template <bool kStart, bool kEnd>
Value strip(const Call& call) {
  const bool has_set = call.given(0, "chars");
  const std::string_view set = has_set ? call.text(0, "chars") : "";
  const auto goes = [&](std::string_view character) {
    call.heap.spend(1);
    if (!has_set) return is_space(character);
    return !character.empty() && search(call.heap, set, character) != kNowhere;
  };
  std::string_view text = self_of(call);
  while (kStart && goes(first_character(text))) text.remove_prefix(first_character(text).size());
  while (kEnd && goes(last_character(text))) text.remove_suffix(last_character(text).size());
  return {text};
}

// The string within the bounds that follow a call's first argument.
std::string_view bounded(const Call& call) {
  if (!call.given(1) && !call.given(2)) return self_of(call);
  const Value none{None{}};
  const Value& stop = call.given(2) ? call.get(2) : none;
  return text_of(call.heap, slice_of(call.heap, call.self, call.get(1), stop, none));
}

template <bool kStart>
bool has_affix(Heap& heap, std::string_view text, std::string_view affix) {
  heap.spend_on_copy(affix.size());
  return kStart ? text.starts_with(affix) : text.ends_with(affix);
}

template <bool kStart>
Value has_any_affix(const Call& call) {
  const std::string_view text = bounded(call);
  const List* choices = call.get(0).list();
  if (choices == nullptr) return {has_affix<kStart>(call.heap, text, call.text(0))};
  return {std::ranges::any_of(choices->items, [&](const Value& choice) {
    return has_affix<kStart>(call.heap, text, text_of(call.heap, choice));
  })};
}

template <bool kStart>
Value remove_affix(const Call& call) {
  const std::string_view text = self_of(call);
  const size_t size = has_affix<kStart>(call.heap, text, call.text(0)) ? call.text(0).size() : 0;
  return {text.substr(kStart ? size : 0, text.size() - size)};
}

size_t search_back(Heap& heap, std::string_view text, std::string_view part) {
  for (size_t end = text.size(); end >= part.size(); --end) {
    if (has_affix<false>(heap, text.substr(0, end), part)) return end - part.size();
  }
  return kNowhere;
}

template <bool kForward>
Value find(const Call& call) {
  const std::string_view text = bounded(call);
  const size_t at = (kForward ? search : search_back)(call.heap, text, call.text(0));
  if (at == kNowhere) return {int64_t{-1}};
  const std::string_view before(self_of(call).begin(), text.begin() + at);
  return {static_cast<int64_t>(length_of(call.heap, {before}))};
}

Value string_index_of(const Call& call) {
  const Value found = find<true>(call);
  if (found.whole() == -1) refuse("the string does not hold {}", quote(call.text(0)));
  return found;
}

Value count(const Call& call) {
  std::string_view text = bounded(call);
  const std::string_view part = call.text(0);
  if (part.empty()) return {static_cast<int64_t>(length_of(call.heap, {text}) + 1)};
  int64_t found = 0;
  for (size_t at = 0; (at = search(call.heap, text, part)) != kNowhere; ++found) {
    text.remove_prefix(at + part.size());
  }
  return {found};
}

// How many bytes at one end of `text` are white space, or how many are not.
size_t run_at(Heap& heap, std::string_view text, bool forward, bool of_space) {
  size_t size = 0;
  while (size < text.size()) {
    const std::string_view character = forward ? first_character(text.substr(size))
                                               : last_character(text.substr(0, text.size() - size));
    if (is_space(character) != of_space) break;
    size += character.size();
  }
  heap.spend_on_scan(size);
  return size;
}

template <bool kForward>
Value split(const Call& call) {
  Heap& heap = call.heap;
  std::string_view rest = self_of(call);
  const auto take = [&](size_t size) {
    const std::string_view taken = rest.substr(kForward ? 0 : rest.size() - size, size);
    rest = rest.substr(kForward ? size : 0, rest.size() - size);
    return Value{taken};
  };
  ListBuilder out(heap);
  // A negative count never comes down to 0.
  auto cuts = static_cast<uint64_t>(call.whole(1, "maxsplit", -1));
  if (call.given(0, "sep")) {
    const std::string_view separator = call.text(0, "sep");
    if (separator.empty()) refuse("cannot split at an empty string");
    for (; cuts > 0; --cuts) {
      const size_t at = (kForward ? search : search_back)(heap, rest, separator);
      if (at == kNowhere) break;
      out.add(take(kForward ? at : rest.size() - at - separator.size()));
      take(separator.size());
    }
    out.add({rest});
  } else {
    for (take(run_at(heap, rest, kForward, true)); !rest.empty(); --cuts) {
      out.add(take(cuts > 0 ? run_at(heap, rest, kForward, false) : rest.size()));
      take(run_at(heap, rest, kForward, true));
    }
  }
  if (!kForward) std::ranges::reverse(out.items());
  return out.finish();
}

template <bool kForward>
Value partition(const Call& call) {
  const std::string_view text = self_of(call);
  size_t at = (kForward ? search : search_back)(call.heap, text, call.text(0));
  const size_t size = at == kNowhere ? 0 : call.text(0).size();
  if (at == kNowhere) at = kForward ? text.size() : 0;
  return call.heap.list(std::array{Value{text.substr(0, at)}, Value{text.substr(at, size)},
                                   Value{text.substr(at + size)}},
                        true);
}

Value split_lines(const Call& call) {
  const bool keeps_ends = call.flag(0, "keepends");
  ListBuilder out(call.heap);
  for (std::string_view rest = self_of(call); !rest.empty();) {
    const size_t end = std::min(rest.find_first_of("\n\r\v\f"), rest.size());
    const size_t next = std::min(end + (rest.substr(end, 2) == "\r\n" ? 2 : 1), rest.size());
    call.heap.spend_on_scan(next);
    out.add({rest.substr(0, keeps_ends ? next : end)});
    rest.remove_prefix(next);
  }
  return out.finish();
}

Value replace(const Call& call) {
  std::string_view rest = self_of(call);
  const std::string_view old = text_of(call.heap, call.get(0, "old"));
  const std::string_view with = text_of(call.heap, call.get(1, "new"));
  if (old.empty() && with.empty()) return {rest};
  std::string out;
  for (auto left = static_cast<uint64_t>(call.whole(2, "count", -1)); left > 0; --left) {
    // An empty string is found at the start, and then after each character.
    const bool moves_on = old.empty() && !out.empty();
    const size_t at = moves_on ? first_character(rest).size() : search(call.heap, rest, old);
    if (at == kNowhere || (moves_on && rest.empty())) break;
    call.heap.append(out, rest.substr(0, at));
    call.heap.append(out, with);
    rest.remove_prefix(at + old.size());
  }
  if (out.empty()) return {rest};
  call.heap.append(out, rest);
  return call.heap.string(out);
}

Value string_join(const Call& call) {
  const Items items = items_of(call.heap, call.get(0));
  std::string out;
  for (const Value& item : items) {
    if (&item != items.data()) call.heap.append(out, self_of(call));
    call.heap.append(out, text_of(call.heap, item));
  }
  return call.heap.string(out);
}

Value string_format(const Call& call) {
  std::string_view rest = self_of(call);
  call.heap.spend_on_scan(rest.size());
  std::string out;
  size_t next = 0;
  for (size_t at = 0; (at = rest.find_first_of("{}")) != kNowhere;) {
    const bool is_doubled = at + 1 < rest.size() && rest[at + 1] == rest[at];
    const size_t end = is_doubled ? at + 1 : rest.find('}', at);
    if (end == kNowhere || end == at) refuse("a format has an unmatched brace");
    call.heap.append(out, rest.substr(0, at + size_t{is_doubled}));
    const std::string_view field = rest.substr(at + 1, end - at - 1);
    rest.remove_prefix(end + 1);
    if (is_doubled) continue;
    if (field.size() > kLongestName || field.find_first_of(":!.[") != kNowhere) {
      refuse("the format {} is not supported", quote(field));
    }
    size_t place = field.empty() ? next++ : kNowhere;
    std::from_chars(field.begin(), field.end(), place);
    call.heap.append(out, text_of(call.heap, call.get(place, field)));
  }
  call.heap.append(out, rest);
  return call.heap.string(out);
}

// `is_upper` gets the byte before a letter, or 0 at the start.
Value recased(const Call& call, bool (*is_upper)(char before)) {
  std::string out(self_of(call));
  call.heap.spend_on_scan(out.size());
  char before = 0;
  for (char& c : out) {
    if (is_letter(c)) c = static_cast<char>(is_upper(before) ? c & ~0x20 : c | 0x20);
    before = c == 0 ? ' ' : c;
  }
  return call.heap.string(out);
}

bool starts_word(char before) { return !is_letter(before) && (before & 0x80) == 0; }

Value consists_of(const Call& call, bool (*belongs)(char)) {
  const std::string_view text = self_of(call);
  call.heap.spend_on_scan(text.size());
  return {!text.empty() && std::ranges::all_of(text, belongs)};
}

template <bool kUpper>
Value has_case(const Call& call) {
  const std::string_view text = self_of(call);
  call.heap.spend_on_scan(2 * text.size());
  const bool has_lower = std::ranges::any_of(text, [](char c) { return c >= 'a' && c <= 'z'; });
  const bool has_upper = std::ranges::any_of(text, [](char c) { return c >= 'A' && c <= 'Z'; });
  return {has_upper == kUpper && has_lower != kUpper};
}

Value is_all_space(const Call& call) {
  const std::string_view text = self_of(call);
  return {!text.empty() && run_at(call.heap, text, true, true) == text.size()};
}

constexpr auto kMethods = std::to_array<Builtin>({
    {"strip", strip<true, true>},
    {"lstrip", strip<true, false>},
    {"rstrip", strip<false, true>},
    {"startswith", has_any_affix<true>},
    {"endswith", has_any_affix<false>},
    {"split", split<true>},
    {"rsplit", split<false>},
    {"splitlines", split_lines},
    {"partition", partition<true>},
    {"rpartition", partition<false>},
    {"removeprefix", remove_affix<true>},
    {"removesuffix", remove_affix<false>},
    {"find", find<true>},
    {"rfind", find<false>},
    {"index", string_index_of},
    {"count", count},
    {"replace", replace},
    {"join", string_join},
    {"format", string_format},
    {"upper", [](const Call& c) { return recased(c, [](char) { return true; }); }},
    {"lower", [](const Call& c) { return recased(c, [](char) { return false; }); }},
    {"capitalize",
     [](const Call& c) { return recased(c, [](char before) { return before == 0; }); }},
    {"title", [](const Call& c) { return recased(c, starts_word); }},
    {"isdigit", [](const Call& c) { return consists_of(c, is_digit); }},
    {"isalpha", [](const Call& c) { return consists_of(c, is_letter); }},
    {"isspace", is_all_space},
    {"isupper", has_case<true>},
    {"islower", has_case<false>},
});

}  // namespace

Function find_string_method(std::string_view name) { return find_builtin(kMethods, name); }

}  // namespace rateio::language::jinja
