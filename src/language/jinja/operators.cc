#include "language/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "language/jinja/characters.h"
#include "language/jinja/print.h"

namespace rateio::language::jinja {
namespace {

[[noreturn]] void overflow() { refuse("an integer does not fit in 64 bits"); }

int64_t product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

// A division is by neither 0 nor kDivide, and a power is not negative.
int64_t on_integers(Operator op, int64_t a, int64_t b) {
  int64_t result = 1;
  switch (op) {
    case Operator::kAdd:
      if (__builtin_add_overflow(a, b, &result)) overflow();
      return result;
    case Operator::kSubtract:
      if (__builtin_sub_overflow(a, b, &result)) overflow();
      return result;
    case Operator::kMultiply:
      return product(a, b);
    case Operator::kPower:
      for (; b > 0; b /= 2) {
        if (b % 2 == 1) result = product(result, a);
        if (b > 1) a = product(a, a);
      }
      return result;
    default:
      // The processor traps on the least integer over -1.
      if (b == -1) return op == Operator::kModulo ? 0 : product(a, b);
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      return op == Operator::kModulo ? a % b + (rounded_up ? b : 0) : a / b - int64_t{rounded_up};
  }
}

double on_floats(Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd:
      return a + b;
    case Operator::kSubtract:
      return a - b;
    case Operator::kMultiply:
      return a * b;
    case Operator::kDivide:
      return a / b;
    case Operator::kFloorDivide:
      return std::floor(a / b);
    case Operator::kModulo:
      return a - b * std::floor(a / b);
    default:
      return std::pow(a, b);
  }
}

Value on_numbers(Operator op, const Value& a, const Value& b) {
  const bool divides =
      op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  if (divides && *b.number() == 0) refuse("division by zero");
  const bool is_fraction = op == Operator::kDivide || (op == Operator::kPower && *b.number() < 0);
  if (a.whole() && b.whole() && !is_fraction) return {on_integers(op, *a.whole(), *b.whole())};
  return {on_floats(op, *a.number(), *b.number())};
}

bool is_sequence(const Value& value) { return value.is<std::string_view>() || value.list(); }

Value repeated(Heap& heap, const Value& sequence, int64_t times) {
  if (!is_true(sequence)) return sequence;
  if (const List* list = sequence.list()) {
    ListBuilder out(heap);
    for (; times > 0; --times) {
      for (const Value& item : list->items) out.add(item);
    }
    return out.finish(list->is_tuple);
  }
  const std::string_view text = *sequence.as<std::string_view>();
  const size_t size = std::clamp<int64_t>(times, 0, kLongestText + 1) * text.size();
  Heap::check_length(size);
  std::string out;
  if (size > 0) heap.append(out, text);
  while (out.size() < size) heap.append(out, out.substr(0, size - out.size()));
  return heap.string(out);
}

Value formatted(Heap& heap, std::string_view format, const Value& arguments) {
  const List* list = arguments.list();
  Items left = list != nullptr && list->is_tuple ? list->items : Items(&arguments, 1);
  std::string out;
  for (size_t at = format.find('%'); at < format.size(); at = format.find('%')) {
    const std::string_view field = format.substr(at, 2);
    heap.append(out, format.substr(0, field == "%%" ? at + 1 : at));
    format.remove_prefix(at + field.size());
    if (field == "%%") continue;
    if (left.empty()) refuse("a format has too few arguments");
    if (field != "%s" && field != "%r" && (field != "%d" || !left[0].is<int64_t>())) {
      refuse("the format {} is not supported for {}", quote(field), describe(left[0]));
    }
    heap.append(out, field == "%r" ? repr_of(heap, left[0]) : text_of(heap, left[0]));
    left = left.subspan(1);
  }
  if (!left.empty()) refuse("a format has too many arguments");
  heap.append(out, format);
  return heap.string(out);
}

Value arithmetic(Heap& heap, Operator op, const Value& a, const Value& b) {
  const auto* text = a.as<std::string_view>();
  if (op == Operator::kAdd && text != nullptr && b.is<std::string_view>()) {
    return text->empty() ? b : Value{heap.joined(*text, *b.as<std::string_view>())};
  }
  if (a.number() && b.number()) return on_numbers(op, a, b);
  if (op == Operator::kAdd && a.list() && b.list()) {
    return heap.view(heap.joined(a.list()->items, b.list()->items), a.list()->is_tuple);
  }
  if (op == Operator::kMultiply && is_sequence(a) && b.whole())
    return repeated(heap, a, *b.whole());
  if (op == Operator::kMultiply && is_sequence(b) && a.whole())
    return repeated(heap, b, *a.whole());
  if (op == Operator::kModulo && text != nullptr) return formatted(heap, *text, b);
  constexpr auto kSigns = std::to_array<std::string_view>({"+", "-", "*", "/", "//", "%", "**"});
  refuse("cannot apply {} to {} and {}", kSigns[static_cast<size_t>(op)], describe(a), describe(b));
}

bool contains(Heap& heap, const Value& whole, const Value& part) {
  if (const Dict* dict = whole.dict()) return dict->find(part) != nullptr;
  if (const auto* text = whole.as<std::string_view>()) {
    if (!part.is<std::string_view>()) refuse("cannot look for {} in a string", describe(part));
    return search(heap, *text, *part.as<std::string_view>()) != std::string_view::npos;
  }
  if (!whole.list() && !whole.is<Undefined>()) refuse("cannot look in {}", describe(whole));
  return std::ranges::any_of(items_of(heap, whole),
                             [&](const Value& item) { return equal(heap, item, part); });
}

Value attribute_of(const Loop& loop, std::string_view name) {
  const auto index = static_cast<int64_t>(loop.index);
  const auto size = static_cast<int64_t>(loop.size());
  if (name == "index0") return {index};
  if (name == "index") return {index + 1};
  if (name == "first") return {index == 0};
  if (name == "last") return {index + 1 == size};
  if (name == "length") return {size};
  if (name == "revindex") return {size - index};
  if (name == "revindex0") return {size - index - 1};
  if (name == "previtem" && index > 0) return loop[index - 1];
  if (name == "nextitem" && index + 1 < size) return loop[index + 1];
  if (name == "depth" || name == "depth0") return {int64_t{name == "depth"}};
  return {Undefined{name}};
}

// Of the character at `index`, which counts from the end if negative. npos if that is before the
// start. It reads no further than that character.
size_t offset_of(Heap& heap, std::string_view text, int64_t index) {
  std::string_view rest = text;
  const bool from_end = index < 0;
  for (; index > 0 && !rest.empty(); --index) rest.remove_prefix(first_character(rest).size());
  for (; index < 0 && !rest.empty(); ++index) rest.remove_suffix(last_character(rest).size());
  heap.spend_on_scan(text.size() - rest.size());
  if (index < 0) return std::string_view::npos;
  return from_end ? rest.size() : text.size() - rest.size();
}

std::optional<int64_t> bound_of(const Value& value) {
  if (!value.whole() && !value.is<None>()) refuse("cannot slice by {}", describe(value));
  return value.whole();
}

Range places_of(size_t length, std::optional<int64_t> start, std::optional<int64_t> stop,
                int64_t step) {
  const auto size = static_cast<int64_t>(length);
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto place = [&](std::optional<int64_t> bound, bool defaults_low) {
    if (!bound) return defaults_low ? low : high;
    return std::clamp(*bound < 0 ? *bound + size : *bound, low, high);
  };
  return Range::between(place(start, step > 0), place(stop, step < 0), step);
}

}  // namespace

Range Range::between(int64_t start, int64_t stop, int64_t step) {
  if (step == 0) refuse("a step cannot be zero");
  if (step > 0 ? start >= stop : start <= stop) return {};
  // Unsigned, so that no difference overflows.
  const uint64_t distance = static_cast<uint64_t>(std::max(start, stop)) - std::min(start, stop);
  const uint64_t stride = step > 0 ? step : -static_cast<uint64_t>(step);
  return {start, step, (distance - 1) / stride + 1};
}

Value operate(Heap& heap, Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::kJoin:
      return arithmetic(heap, Operator::kAdd, {text_of(heap, a)}, {text_of(heap, b)});
    case Operator::kEqual:
      return {equal(heap, a, b)};
    case Operator::kUnequal:
      return {!equal(heap, a, b)};
    case Operator::kLess:
      return {less(heap, a, b)};
    case Operator::kAtMost:
      return {less(heap, a, b) || equal(heap, a, b)};
    case Operator::kGreater:
      return {less(heap, b, a)};
    case Operator::kAtLeast:
      return {less(heap, b, a) || equal(heap, a, b)};
    case Operator::kIn:
      return {contains(heap, b, a)};
    case Operator::kNotIn:
      return {!contains(heap, b, a)};
    default:
      return arithmetic(heap, op, a, b);
  }
}

Value item_of(Heap& heap, const Value& object, const Value& key) {
  const std::string_view name = key.is<std::string_view>() ? *key.as<std::string_view>() : "";
  if (const auto* dict = object.as<Dict*>()) {
    const Value* found = (*dict)->find(key);
    return found != nullptr ? *found : Value{Undefined{name}};
  }
  if (const auto* loop = object.as<const Loop*>()) return attribute_of(**loop, name);
  if (object.is<Undefined>()) {
    refuse("cannot read {} of {}", name.empty() ? "an item" : quote(name), describe(object));
  }
  const std::optional<int64_t> index = key.whole();
  if (const List* list = object.list(); list != nullptr && index) {
    const size_t place = *index + (*index < 0 ? list->items.size() : 0);
    if (place < list->items.size()) return list->items[place];
  }
  if (const auto* text = object.as<std::string_view>(); text != nullptr && index) {
    const size_t offset = offset_of(heap, *text, *index);
    if (offset < text->size()) return {first_character(text->substr(offset))};
  }
  return {Undefined{name}};
}

Value slice_of(Heap& heap, const Value& object, const Value& start, const Value& stop,
               const Value& step) {
  if (!is_sequence(object)) refuse("cannot slice {}", describe(object));
  const int64_t stride = bound_of(step).value_or(1);
  const auto* text = object.as<std::string_view>();
  if (text != nullptr && stride == 1) {
    const auto offset = [&](int64_t index) {
      const size_t found = offset_of(heap, *text, index);
      return found == std::string_view::npos ? 0 : found;
    };
    const size_t from = offset(bound_of(start).value_or(0));
    const size_t to = bound_of(stop) ? offset(*stop.whole()) : text->size();
    return {text->substr(from, std::max(from, to) - from)};
  }
  const Items items = items_of(heap, object);
  const Range places = places_of(items.size(), bound_of(start), bound_of(stop), stride);
  if (text != nullptr) {
    std::string out;
    for (size_t i = 0; i < places.size; ++i) heap.append(out, text_of(heap, items[places[i]]));
    return heap.string(out);
  }
  const bool is_tuple = object.list()->is_tuple;
  if (stride == 1) return heap.view(items.subspan(places.start, places.size), is_tuple);
  ListBuilder out(heap);
  for (size_t i = 0; i < places.size; ++i) out.add(items[places[i]]);
  return out.finish(is_tuple);
}

size_t search(Heap& heap, std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return std::string_view::npos;
  const auto* found =
      static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  heap.spend(2 + (found == nullptr ? text.size() : found - text.data() + part.size()) / 8);
  return found == nullptr ? std::string_view::npos : found - text.data();
}

}  // namespace rateio::language::jinja
