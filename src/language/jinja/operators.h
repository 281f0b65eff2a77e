// Python's operators, subscripts and slices. Each refuses what Python would.
#pragma once

#include "language/jinja/value.h"

namespace rateio::language::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kJoin,
  kEqual,
  kUnequal,
  kLess,
  kAtMost,
  kGreater,
  kAtLeast,
  kIn,
  kNotIn,
};

Value operate(Heap& heap, Operator op, const Value& a, const Value& b);

// Both "a.b" and "a[b]". Undefined where there is none.
Value item_of(Heap& heap, const Value& object, const Value& key);

Value slice_of(Heap& heap, const Value& object, const Value& start, const Value& stop,
               const Value& step);

// The offset of `part` in `text` in bytes, or npos, in linear time.
size_t search(Heap& heap, std::string_view text, std::string_view part);

// What range() counts. A loop does not store its numbers, since templates nest such loops.
struct Range {
  int64_t start = 0;
  int64_t step = 1;
  size_t size = 0;

  static Range between(int64_t start, int64_t stop, int64_t step);
  int64_t operator[](size_t i) const { return static_cast<int64_t>(start + i * step); }
};

// The variable "loop".
struct Loop {
  // Where there are none, it counts `range`.
  Items items;
  Range range;
  size_t index = 0;

  size_t size() const { return items.empty() ? range.size : items.size(); }
  Value operator[](size_t i) const { return items.empty() ? Value{range[i]} : items[i]; }
};

}  // namespace rateio::language::jinja
