// Jinja's filters, with Hugging Face's tojson.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/number.h"
#include "base/text.h"
#include "language/jinja/builtins.h"
#include "language/jinja/operators.h"
#include "language/jinja/print.h"

namespace rateio::language::jinja {
namespace {

// The most memory that parsing takes for a byte of JSON.
constexpr size_t kParsedByte = 64;

Value string_method(Heap& heap, std::string_view name, const Value& self,
                    std::vector<Value> arguments = {}) {
  return find_string_method(name)({heap, name, self, std::move(arguments)});
}

Value as_method(const Call& call) {
  return find_string_method(call.name == "trim" ? "strip" : call.name)(call);
}

// `path` is an index, or names and indexes with dots between. Null stands for the item itself.
Value follow(Heap& heap, Value item, const Value* path) {
  heap.spend(1);
  if (path == nullptr || path->is<None>()) return item;
  if (!path->is<std::string_view>()) return item_of(heap, item, *path);
  for (std::string_view rest = *path->as<std::string_view>();;) {
    const std::string_view part = rest.substr(0, search(heap, rest, "."));
    const std::optional<int64_t> index = parse_as<int64_t>(part);
    item = item_of(heap, item, index ? Value{*index} : Value{part});
    if (part.size() == rest.size()) return item;
    rest.remove_prefix(part.size() + 1);
  }
}

Value key_of(Heap& heap, const Value& item, const Value* path, bool keeps_case) {
  const Value key = follow(heap, item, path);
  return !keeps_case && key.is<std::string_view>() ? string_method(heap, "lower", key) : key;
}

Value sorted(Heap& heap, Items items, const Value* path, bool keeps_case, bool reversed) {
  std::pmr::vector<Dict::Entry> keyed(&heap);
  keyed.reserve(items.size());
  for (const Value& item : items) keyed.push_back({key_of(heap, item, path, keeps_case), item});
  std::ranges::stable_sort(keyed, [&](const Dict::Entry& a, const Dict::Entry& b) {
    return reversed ? less(heap, b.key, a.key) : less(heap, a.key, b.key);
  });
  ListBuilder out(heap);
  for (const Dict::Entry& entry : keyed) out.add(entry.value);
  return out.finish();
}

Value sort(const Call& call) {
  return sorted(call.heap, items_of(call.heap, call.self), call.find(2, "attribute"),
                call.flag(1, "case_sensitive"), call.flag(0, "reverse"));
}

Value pairs(const Call& call) {
  if (call.self.is<Undefined>()) return call.heap.view({});
  if (!call.self.dict()) refuse("{} takes a dict, not {}", quote(call.name), describe(call.self));
  return pairs_of(call.heap, *call.self.dict());
}

Value sort_dict(const Call& call) {
  const Value by{int64_t{call.given(1, "by") && call.text(1, "by") == "value"}};
  return sorted(call.heap, pairs(call).list()->items, &by, call.flag(0, "case_sensitive"),
                call.flag(2, "reverse"));
}

Value unique(const Call& call) {
  Dict seen(call.heap);
  ListBuilder out(call.heap);
  for (const Value& item : items_of(call.heap, call.self)) {
    seen.set(key_of(call.heap, item, call.find(1, "attribute"), call.flag(0, "case_sensitive")),
             {});
    if (seen.entries().size() > out.items().size()) out.add(item);
  }
  return out.finish();
}

template <Operator kBetter>
Value extreme(const Call& call) {
  std::optional<Dict::Entry> best;
  for (const Value& item : items_of(call.heap, call.self)) {
    const Value key =
        key_of(call.heap, item, call.find(1, "attribute"), call.flag(0, "case_sensitive"));
    if (!best || is_true(operate(call.heap, kBetter, key, best->key))) best = {key, item};
  }
  return best ? best->value : Value{};
}

Value sum(const Call& call) {
  Value total = call.given(1, "start") ? call.get(1, "start") : Value{int64_t{0}};
  for (const Value& item : items_of(call.heap, call.self)) {
    total = operate(call.heap, Operator::kAdd, total,
                    follow(call.heap, item, call.find(0, "attribute")));
  }
  return total;
}

Value join(const Call& call) {
  Value items = call.self;
  if (const Value* path = call.find(1, "attribute")) {
    ListBuilder out(call.heap);
    for (const Value& item : items_of(call.heap, items)) out.add(follow(call.heap, item, path));
    items = out.finish();
  }
  const Value* between = call.find(0, "d");
  return string_method(call.heap, "join", between != nullptr ? *between : Value{}, {items});
}

// The call that the argument at `place` names, with the arguments after it.
Call inner_call(const Call& call, size_t place) {
  const std::string_view name = call.text(place);
  call.heap.spend(call.positional.size() + call.named.size());
  const Items arguments =
      Items(call.positional).subspan(std::min(place + 1, call.positional.size()));
  return {call.heap, name, {}, {arguments.begin(), arguments.end()}, call.named};
}

Value map(const Call& call) {
  const Heap::Level level(call.heap);
  ListBuilder out(call.heap);
  if (!is_true(call.self)) return out.finish();
  if (call.positional.empty()) {
    for (const Value& item : items_of(call.heap, call.self)) {
      const Value value = follow(call.heap, item, &call.get(0, "attribute"));
      out.add(value.is<Undefined>() && call.given(1, "default") ? call.get(1, "default") : value);
    }
    return out.finish();
  }
  Call inner = inner_call(call, 0);
  const Function filter = filter_named(inner.name);
  for (const Value& item : items_of(call.heap, call.self)) {
    inner.self = item;
    out.add(filter(inner));
  }
  return out.finish();
}

template <bool kKeeps, bool kByAttribute>
Value select(const Call& call) {
  ListBuilder out(call.heap);
  if (!is_true(call.self)) return out.finish();
  const bool has_test = call.positional.size() > size_t{kByAttribute};
  Call inner = has_test ? inner_call(call, size_t{kByAttribute}) : Call{call.heap};
  const Function test = has_test ? test_named(inner.name) : nullptr;
  for (const Value& item : items_of(call.heap, call.self)) {
    inner.self = follow(call.heap, item, kByAttribute ? &call.get(0) : nullptr);
    if (is_true(has_test ? test(inner) : inner.self) == kKeeps) out.add(item);
  }
  return out.finish();
}

Value as_list(const Call& call) { return call.heap.view(items_of(call.heap, call.self)); }

Value sequence_of(const Call& call) {
  return call.self.is<std::string_view>() ? call.self : as_list(call);
}

Value reverse(const Call& call) {
  return slice_of(call.heap, sequence_of(call), {None{}}, {None{}}, {int64_t{-1}});
}

Value length(const Call& call) { return {static_cast<int64_t>(length_of(call.heap, call.self))}; }

Value or_default(const Call& call) {
  if (!call.self.is<Undefined>() && (is_true(call.self) || !call.flag(1, "boolean")))
    return call.self;
  const Value* fallback = call.find(0, "default_value");
  return fallback != nullptr ? *fallback : Value{std::string_view()};
}

template <typename T>
std::optional<T> parsed(const Call& call) {
  if (!call.self.is<std::string_view>()) return std::nullopt;
  call.heap.spend_on_scan(call.self.as<std::string_view>()->size());
  std::string_view text = trim(*call.self.as<std::string_view>());
  if (text.starts_with('+')) text.remove_prefix(1);
  return parse_as<T>(text);
}

Value to_float(const Call& call) {
  if (const auto number = call.self.number()) return {*number};
  if (const auto number = parsed<double>(call)) return {*number};
  return call.find(0, "default") != nullptr ? call.get(0, "default") : Value{0.0};
}

Value to_integer(const Call& call) {
  if (call.whole(1, "base", 10) != 10) refuse("\"int\" supports only base 10");
  if (const auto whole = call.self.whole()) return {*whole};
  if (const auto whole = parsed<int64_t>(call)) return {*whole};
  const auto number = call.self.number() ? call.self.number() : parsed<double>(call);
  if (number && std::abs(*number) < 0x1p63) return {static_cast<int64_t>(*number)};
  return call.find(0, "default") != nullptr ? call.get(0, "default") : Value{int64_t{0}};
}

Value absolute(const Call& call) {
  const Value zero{int64_t{0}};
  const bool is_negative = less(call.heap, call.self, zero);
  return operate(call.heap, is_negative ? Operator::kSubtract : Operator::kAdd, zero, call.self);
}

Value round(const Call& call) {
  if (!call.self.number()) refuse("cannot round {}", describe(call.self));
  const double scale = std::pow(10.0, static_cast<double>(call.whole(0, "precision", 0)));
  const double scaled = *call.self.number() * scale;
  const std::string_view method = call.given(1, "method") ? call.text(1, "method") : "";
  if (method == "ceil") return {std::ceil(scaled) / scale};
  if (method == "floor") return {std::floor(scaled) / scale};
  return call.self.whole() && scale >= 1 ? call.self : Value{std::nearbyint(scaled) / scale};
}

// A string, or a number of spaces.
std::string_view indentation(Heap& heap, const Value& width) {
  if (width.is<std::string_view>()) return *width.as<std::string_view>();
  return text_of(heap, operate(heap, Operator::kMultiply, {std::string_view(" ")}, width));
}

Value indent(const Call& call) {
  Heap& heap = call.heap;
  const std::string_view margin =
      call.given(0, "width") ? indentation(heap, call.get(0, "width")) : "    ";
  const Value text{heap.joined(text_of(heap, call.self), "\n")};
  const Items lines = items_of(heap, string_method(heap, "splitlines", text));
  std::string out;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) heap.append(out, "\n");
    if (is_first ? call.flag(1, "first") : is_true(line) || call.flag(2, "blank")) {
      heap.append(out, margin);
    }
    heap.append(out, text_of(heap, line));
  }
  return heap.string(out);
}

Value escape(const Call& call) {
  Value text = call.self;
  for (const std::string_view pair : {"&&amp;", "<&lt;", ">&gt;", "\"&#34;", "'&#39;"}) {
    text = string_method(call.heap, "replace", text, {{pair.substr(0, 1)}, {pair.substr(1)}});
  }
  return text;
}

Value format(const Call& call) {
  return operate(call.heap, Operator::kModulo, {text_of(call.heap, call.self)},
                 call.heap.list(call.positional, true));
}

Value to_json(const Call& call) {
  JsonStyle style{.ensure_ascii = call.flag(0, "ensure_ascii"),
                  .sort_keys = call.flag(3, "sort_keys")};
  if (call.given(1, "indent")) {
    style.indent = indentation(call.heap, call.get(1, "indent"));
    style.after_item = ",";
  }
  if (call.given(2, "separators")) {
    const Items separators = items_of(call.heap, call.get(2, "separators"));
    if (separators.size() != 2) refuse("\"tojson\" takes two separators");
    style.after_item = text_of(call.heap, separators[0]);
    style.after_key = text_of(call.heap, separators[1]);
  }
  return {json_of(call.heap, call.self, style)};
}

Value from_json(const Call& call) {
  const std::string_view text = text_of(call.heap, call.self);
  call.heap.count_memory((text.size() + 16) * kParsedByte);
  Result<wire::Json> json = wire::parse_json(text);
  if (!json) refuse("{}", json.error().message);
  return call.heap.keep(*std::move(json));
}

Value as_string(const Call& call) { return {text_of(call.heap, call.self)}; }

constexpr auto kFilters = std::to_array<Builtin>({
    {"abs", absolute},
    {"capitalize", as_method},
    {"count", length},
    {"d", or_default},
    {"default", or_default},
    {"dictsort", sort_dict},
    {"e", escape},
    {"escape", escape},
    {"first", [](const Call& c) { return item_of(c.heap, sequence_of(c), {int64_t{0}}); }},
    {"float", to_float},
    {"format", format},
    {"from_json", from_json},
    {"indent", indent},
    {"int", to_integer},
    {"items", pairs},
    {"join", join},
    {"last", [](const Call& c) { return item_of(c.heap, sequence_of(c), {int64_t{-1}}); }},
    {"length", length},
    {"list", as_list},
    {"lower", as_method},
    {"map", map},
    {"max", extreme<Operator::kGreater>},
    {"min", extreme<Operator::kLess>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"replace", as_method},
    {"reverse", reverse},
    {"round", round},
    {"safe", as_string},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"string", as_string},
    {"sum", sum},
    {"title", as_method},
    {"tojson", to_json},
    {"trim", as_method},
    {"unique", unique},
    {"upper", as_method},
});

}  // namespace

Function filter_named(std::string_view name) {
  const Function filter = find_builtin(kFilters, name);
  if (filter == nullptr) refuse("unknown filter {}", quote(name));
  return filter;
}

}  // namespace rateio::language::jinja
