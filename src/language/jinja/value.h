// A template's values, and the heap that owns them and holds one rendering to its limits.
//
// Nothing is freed before the heap is. So a value is a view that is free to copy, a cycle leaks
// nothing, and no destructor recurses.
#pragma once

#include <cstdint>
#include <forward_list>
#include <map>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "language/jinja/jinja.h"

namespace rateio::language::jinja {

// Unwinds to parse() or render(), which return it as an Error.
struct Refusal {
  Error error;
  // Whether it is the template's own raise_exception().
  bool raised = false;
};

[[noreturn]] void throw_refusal(Code code, fmt::string_view format, fmt::format_args args);

template <Code kCode = Code::kInvalid, typename... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_refusal(kCode, format.get(), fmt::make_format_args(args...));
}

struct Undefined {
  // What was looked for, if that had a name.
  std::string_view name;
};
struct None {};
struct Value;
struct List;
class Dict;
struct Loop;
struct Macro;
struct Call;
using Function = Value (*)(const Call&);

struct Value {
  std::variant<Undefined, None, bool, int64_t, double, std::string_view, List*, Dict*, const Loop*,
               const Macro*, Function>
      held;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&held);
  }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(held);
  }

  // Null where it is of another type. A namespace is no dict.
  List* list() const { return is<List*>() ? *as<List*>() : nullptr; }
  Dict* dict() const;
  // As in Python, a boolean is a whole number, and a whole number is a number.
  std::optional<int64_t> whole() const;
  std::optional<double> number() const;
};

using Items = std::span<const Value>;

struct List {
  // Changing a list points this elsewhere, so whoever is reading the old items may go on.
  Items items;
  bool is_tuple = false;
};

class Heap final : public std::pmr::memory_resource {
 public:
  // Held for each level of any recursion.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) {
      heap.spend(1);
      if (++heap.depth_ > kDeepestRecursion) too_deep();
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > kMostSteps) too_long();
  }
  // For text that is read a byte at a time, and for text that is copied or compared in bulk.
  void spend_on_scan(size_t bytes) { spend(1 + bytes / 4); }
  void spend_on_copy(size_t bytes) { spend(1 + bytes / 32); }
  // Counts memory that is held elsewhere.
  void count_memory(size_t bytes);

  // Its destructor never runs.
  template <typename T, typename... Args>
  T* make(Args&&... args) {
    return new (allocate(sizeof(T), alignof(T))) T(std::forward<Args>(args)...);
  }

  // These copy.
  Value string(std::string_view text) { return {joined({}, text)}; }
  Value list(Items items, bool is_tuple = false) { return view(joined({}, items), is_tuple); }
  // `items` live as long as the heap.
  Value view(Items items, bool is_tuple = false) { return {make<List>(items, is_tuple)}; }

  // Adding to the end of an earlier result, again and again, takes linear time in all.
  std::string_view joined(std::string_view a, std::string_view b);
  Items joined(Items a, Items b);

  // For text under construction.
  static void check_length(size_t bytes);
  void append(std::string& out, std::string_view text);

  // Its strings stay views of `json`.
  Value from_json(const wire::Json& json);
  Value keep(wire::Json json) { return from_json(kept_.emplace_front(std::move(json))); }

 private:
  [[noreturn]] static void too_deep();
  [[noreturn]] static void too_long();

  template <typename T>
  std::span<const T> join(std::span<const T> a, std::span<const T> b);

  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* /*block*/, size_t /*bytes*/, size_t /*alignment*/) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  size_t steps_ = 0;
  size_t memory_ = 0;
  size_t depth_ = 0;
  std::pmr::monotonic_buffer_resource blocks_;
  // How many unused bytes follow the end of a result of join().
  std::pmr::map<const void*, size_t> room_{this};
  std::forward_list<wire::Json> kept_;
};

// Gathers a list's items in the heap.
class ListBuilder {
 public:
  explicit ListBuilder(Heap& heap) : heap_(heap), items_(*heap.make<Vector>(&heap)) {}

  void add(const Value& item);
  std::span<Value> items() { return items_; }
  Value finish(bool is_tuple = false) { return heap_.view(items_, is_tuple); }

 private:
  using Vector = std::pmr::vector<Value>;

  Heap& heap_;
  Vector& items_;
};

// Keeps the order of insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  explicit Dict(Heap& heap, bool is_namespace = false)
      : heap_(heap), entries_(&heap), is_namespace_(is_namespace) {}

  // Both hold until the next change.
  std::span<const Entry> entries() const { return entries_; }
  const Value* find(const Value& key) const;

  void set(const Value& key, const Value& value);
  void reserve(size_t size) { entries_.reserve(size); }
  void clear();
  bool is_namespace() const { return is_namespace_; }

 private:
  using Index = std::pmr::map<std::string_view, size_t>;

  size_t place_of(const Value& key) const;

  Heap& heap_;
  std::pmr::vector<Entry> entries_;
  // Of the keys that are strings, once there are many entries.
  Index* index_ = nullptr;
  bool is_namespace_;
};

// For a message: "a string", "none" and so on.
std::string describe(const Value& value);

bool is_true(const Value& value);
bool equal(Heap& heap, const Value& a, const Value& b);
// Refuses what Python cannot order.
bool less(Heap& heap, const Value& a, const Value& b);

// What a loop over it yields.
Items items_of(Heap& heap, const Value& value);
size_t length_of(Heap& heap, const Value& value);

}  // namespace rateio::language::jinja
