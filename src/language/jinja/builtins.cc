// Arguments, tests, global functions, and the methods of lists, dicts and loops.
#include "language/jinja/builtins.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "language/jinja/print.h"

namespace rateio::language::jinja {
namespace {

template <typename... Types>
Value is_any(const Call& call) {
  return {(call.self.is<Types>() || ...)};
}

template <Operator kOperator>
Value compares(const Call& call) {
  return operate(call.heap, kOperator, call.self, call.get(0));
}

Value leaves(const Call& call, const Value& divisor, int64_t remainder) {
  if (!call.self.number()) refuse("cannot divide {}", describe(call.self));
  return {operate(call.heap, Operator::kModulo, call.self, divisor).number() == remainder};
}

Value is_sequence(const Call& call) {
  return {call.self.dict() || is_true(is_any<Undefined, std::string_view, List*>(call))};
}

Value is_same(const Call& call) {
  const Value& other = call.get(0);
  if (call.self.held.index() != other.held.index()) return {false};
  if (other.list() || other.dict()) {
    return {other.list() == call.self.list() && other.dict() == call.self.dict()};
  }
  return {equal(call.heap, call.self, other)};
}

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", [](const Call& c) { return Value{!c.self.is<Undefined>()}; }},
    {"undefined", is_any<Undefined>},
    {"none", is_any<None>},
    {"boolean", is_any<bool>},
    {"true", [](const Call& c) { return Value{c.self.is<bool>() && is_true(c.self)}; }},
    {"false", [](const Call& c) { return Value{c.self.is<bool>() && !is_true(c.self)}; }},
    {"integer", is_any<int64_t>},
    {"float", is_any<double>},
    {"number", is_any<bool, int64_t, double>},
    {"string", is_any<std::string_view>},
    {"mapping", [](const Call& c) { return Value{c.self.dict() != nullptr}; }},
    {"sequence", is_sequence},
    {"iterable", is_sequence},
    {"callable", is_any<const Macro*, Function>},
    {"lower", [](const Call& c) { return find_string_method("islower")(c); }},
    {"upper", [](const Call& c) { return find_string_method("isupper")(c); }},
    {"odd", [](const Call& c) { return leaves(c, {int64_t{2}}, 1); }},
    {"even", [](const Call& c) { return leaves(c, {int64_t{2}}, 0); }},
    {"divisibleby", [](const Call& c) { return leaves(c, c.get(0, "num"), 0); }},
    {"sameas", is_same},
    {"in", compares<Operator::kIn>},
    {"==", compares<Operator::kEqual>},
    {"eq", compares<Operator::kEqual>},
    {"equalto", compares<Operator::kEqual>},
    {"!=", compares<Operator::kUnequal>},
    {"ne", compares<Operator::kUnequal>},
    {"<", compares<Operator::kLess>},
    {"lt", compares<Operator::kLess>},
    {"lessthan", compares<Operator::kLess>},
    {"<=", compares<Operator::kAtMost>},
    {"le", compares<Operator::kAtMost>},
    {">", compares<Operator::kGreater>},
    {"gt", compares<Operator::kGreater>},
    {"greaterthan", compares<Operator::kGreater>},
    {">=", compares<Operator::kAtLeast>},
    {"ge", compares<Operator::kAtLeast>},
});

Value extend(const Call& call, Items more) {
  call.self.list()->items = call.heap.joined(call.self.list()->items, more);
  return {None{}};
}

Value pop(const Call& call) {
  Items& items = call.self.list()->items;
  const int64_t index = call.whole(0, "", -1);
  const size_t place = index + (index < 0 ? items.size() : 0);
  if (place >= items.size()) refuse("cannot pop item {} of {}", index, items.size());
  const Value item = items[place];
  items = place == 0 ? items.subspan(1)
                     : call.heap.joined(items.first(place), items.subspan(place + 1));
  return item;
}

Value index_of(const Call& call) {
  const Items items = call.self.list()->items;
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(call.heap, items[i], call.get(0))) return {static_cast<int64_t>(i)};
  }
  refuse("the list does not hold what \"index\" looks for");
}

Value count_of(const Call& call) {
  const auto matches = [&](const Value& item) { return equal(call.heap, item, call.get(0)); };
  return {int64_t{std::ranges::count_if(call.self.list()->items, matches)}};
}

constexpr auto kListMethods = std::to_array<Builtin>({
    {"append", [](const Call& c) { return extend(c, {&c.get(0), 1}); }},
    {"extend", [](const Call& c) { return extend(c, items_of(c.heap, c.get(0))); }},
    {"pop", pop},
    {"index", index_of},
    {"count", count_of},
    {"copy", [](const Call& c) { return c.heap.view(c.self.list()->items); }},
});

Value get(const Call& call) {
  if (const Value* found = call.self.dict()->find(call.get(0))) return *found;
  return call.find(1) != nullptr ? call.get(1) : Value{None{}};
}

Value values(const Call& call) {
  ListBuilder out(call.heap);
  for (const Dict::Entry& entry : call.self.dict()->entries()) out.add(entry.value);
  return out.finish();
}

Value copy(const Call& call) {
  auto* dict = call.heap.make<Dict>(call.heap);
  update(*dict, {call.heap, call.name, {}, {call.self}});
  return {dict};
}

Value update_self(const Call& call) {
  update(*call.self.dict(), call);
  return {None{}};
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", get},
    {"items", [](const Call& c) { return pairs_of(c.heap, *c.self.dict()); }},
    {"keys", [](const Call& c) { return c.heap.view(items_of(c.heap, c.self)); }},
    {"values", values},
    {"copy", copy},
    {"update", update_self},
});

Value cycle(const Call& call) {
  return call.get((*call.self.as<const Loop*>())->index %
                  std::max<size_t>(call.positional.size(), 1));
}

constexpr size_t kLongestMessage = 500;

Value list_range(const Call& call) {
  const Range range = range_of(call);
  ListBuilder out(call.heap);
  for (size_t i = 0; i < range.size; ++i) out.add({range[i]});
  return out.finish();
}

template <bool kIsNamespace>
Value make_dict(const Call& call) {
  auto* dict = call.heap.make<Dict>(call.heap, kIsNamespace);
  update(*dict, call);
  return {dict};
}

Value raise_exception(const Call& call) {
  const std::string_view message = text_of(call.heap, call.get(0, "message"));
  throw Refusal{{Code::kInvalid, printable(message.substr(0, kLongestMessage))}, true};
}

Value strftime_now(const Call& call) {
  std::array<char, 512> out{};
  const std::string_view format = call.text(0, "format");
  if (format.size() > out.size() / 4) refuse("the time format {} is too long", quote(format));
  call.heap.spend(out.size());
  const std::time_t now = *call.self.whole();
  std::tm local{};
  localtime_r(&now, &local);
  const size_t size = std::strftime(out.data(), out.size(), std::string(format).c_str(), &local);
  return call.heap.string({out.data(), size});
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"range", list_range},
    {"dict", make_dict<false>},
    {"namespace", make_dict<true>},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
});

}  // namespace

const Value* Call::find(size_t place, std::string_view keyword) const {
  if (place < positional.size()) return &positional[place];
  heap.spend(named.size() / 4);
  const auto found = std::ranges::find(named, keyword, &Named::name);
  return found == named.end() ? nullptr : &found->value;
}

const Value& Call::get(size_t place, std::string_view keyword) const {
  const Value* value = find(place, keyword);
  if (value == nullptr) refuse("{} has too few arguments", quote(name));
  return *value;
}

std::string_view Call::text(size_t place, std::string_view keyword) const {
  const Value& value = get(place, keyword);
  if (!value.is<std::string_view>())
    refuse("{} takes a string, not {}", quote(name), describe(value));
  return *value.as<std::string_view>();
}

int64_t Call::whole(size_t place, std::string_view keyword, int64_t fallback) const {
  if (!given(place, keyword)) return fallback;
  const Value& value = get(place, keyword);
  if (!value.whole()) refuse("{} takes an integer, not {}", quote(name), describe(value));
  return *value.whole();
}

bool Call::given(size_t place, std::string_view keyword) const {
  const Value* value = find(place, keyword);
  return value != nullptr && !value->is<None>();
}

bool Call::flag(size_t place, std::string_view keyword) const {
  const Value* value = find(place, keyword);
  return value != nullptr && is_true(*value);
}

Function find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : found->function;
}

Function test_named(std::string_view name) {
  const Function test = find_builtin(kTests, name);
  if (test == nullptr) refuse("unknown test {}", quote(name));
  return test;
}

Function method_named(const Value& self, std::string_view name) {
  Function method = nullptr;
  if (self.is<std::string_view>()) method = find_string_method(name);
  if (self.list()) method = find_builtin(kListMethods, name);
  if (self.dict()) method = find_builtin(kDictMethods, name);
  if (self.is<const Loop*>() && name == "cycle") method = cycle;
  if (method == nullptr) refuse("{} has no method {}", describe(self), quote(name));
  return method;
}

std::span<const Builtin> functions() { return kFunctions; }

Range range_of(const Call& call) {
  const int64_t first = call.whole(0, "", 0);
  const Range range = call.given(1)
                          ? Range::between(first, call.whole(1, "", 0), call.whole(2, "", 1))
                          : Range::between(0, first, 1);
  if (range.size > kLongestRange) {
    refuse<Code::kTooLarge>("a range of {} numbers is beyond the limit of {}", range.size,
                            kLongestRange);
  }
  return range;
}

Value pairs_of(Heap& heap, const Dict& dict) {
  ListBuilder out(heap);
  for (const auto& [key, value] : dict.entries()) out.add(heap.list(std::array{key, value}, true));
  return out.finish();
}

void update(Dict& dict, const Call& call) {
  for (const Value& source : call.positional) {
    const Value pairs = source.dict() ? pairs_of(call.heap, *source.dict()) : source;
    for (const Value& pair : items_of(call.heap, pairs)) {
      const Items both = items_of(call.heap, pair);
      if (both.size() != 2) refuse("{} takes a dict or a list of pairs", quote(call.name));
      call.heap.spend(1);
      dict.set(both[0], both[1]);
    }
  }
  for (const auto& [name, value] : call.named) dict.set({name}, value);
}

}  // namespace rateio::language::jinja
