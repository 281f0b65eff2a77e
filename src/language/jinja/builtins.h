// The filters, tests, methods and functions that a template may call.
#pragma once

#include "language/jinja/operators.h"

namespace rateio::language::jinja {

struct Call {
  struct Named {
    std::string_view name;
    Value value;
  };

  Heap& heap;
  // Of what is called.
  std::string_view name;
  // What is filtered or tested, or whose method it is.
  Value self;
  std::vector<Value> positional;
  std::vector<Named> named;

  // The argument in that place or of that name, or null.
  const Value* find(size_t place, std::string_view keyword = "") const;
  // These refuse where it is missing or of another type. A fallback also stands in for none.
  const Value& get(size_t place, std::string_view keyword = "") const;
  std::string_view text(size_t place, std::string_view keyword = "") const;
  int64_t whole(size_t place, std::string_view keyword, int64_t fallback) const;
  bool given(size_t place, std::string_view keyword = "") const;
  bool flag(size_t place, std::string_view keyword) const;
};

struct Builtin {
  std::string_view name;
  Function function;
};

// Null where there is none.
Function find_builtin(std::span<const Builtin> table, std::string_view name);

// These refuse a name that they do not know.
Function filter_named(std::string_view name);
Function test_named(std::string_view name);
Function method_named(const Value& self, std::string_view name);

// Null where there is none. It prints a `self` that is no string, so that it can serve as a filter.
Function find_string_method(std::string_view name);

// The global ones. Each is called with the time as its `self`.
std::span<const Builtin> functions();

// What range() would count for the call's arguments.
Range range_of(const Call& call);
// A dict's keys and values, as a list of pairs.
Value pairs_of(Heap& heap, const Dict& dict);
// Sets in `dict` what dict() would make of the call's arguments.
void update(Dict& dict, const Call& call);

}  // namespace rateio::language::jinja
