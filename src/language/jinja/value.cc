#include "language/jinja/value.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/text.h"
#include "language/jinja/characters.h"

namespace rateio::language::jinja {
namespace {

// Below these, copying and searching cost less than the bookkeeping that avoids them.
constexpr size_t kFewBytes = 256;
constexpr size_t kFewEntries = 16;

bool equal_dicts(Heap& heap, const Dict& a, const Dict& b) {
  return a.entries().size() == b.entries().size() &&
         std::ranges::all_of(a.entries(), [&](const Dict::Entry& entry) {
           const Value* other = b.find(entry.key);
           return other != nullptr && equal(heap, entry.value, *other);
         });
}

}  // namespace

void throw_refusal(Code code, fmt::string_view format, fmt::format_args args) {
  throw Refusal{make_error(code, format, args)};
}

Dict* Value::dict() const {
  return is<Dict*>() && !(*as<Dict*>())->is_namespace() ? *as<Dict*>() : nullptr;
}

std::optional<int64_t> Value::whole() const {
  if (is<bool>()) return int64_t{*as<bool>()};
  if (is<int64_t>()) return *as<int64_t>();
  return std::nullopt;
}

std::optional<double> Value::number() const {
  if (is<double>()) return *as<double>();
  if (const auto value = whole()) return static_cast<double>(*value);
  return std::nullopt;
}

void Heap::too_deep() {
  refuse<Code::kTooLarge>("it recurses deeper than the limit of {} levels", kDeepestRecursion);
}

void Heap::check_length(size_t bytes) {
  if (bytes > kLongestText) {
    refuse<Code::kTooLarge>("it makes a text longer than the limit of {} MiB", kLongestText >> 20);
  }
}

void Heap::too_long() {
  refuse<Code::kTooLarge>("it takes more than the limit of {} steps", kMostSteps);
}

void Heap::count_memory(size_t bytes) {
  if (bytes > kMostMemory - memory_) {
    refuse<Code::kTooLarge>("it needs more than the limit of {} MiB of memory", kMostMemory >> 20);
  }
  memory_ += bytes;
}

void* Heap::do_allocate(size_t bytes, size_t alignment) {
  count_memory(bytes);
  return blocks_.allocate(std::max<size_t>(bytes, 1), alignment);
}

template <typename T>
std::span<const T> Heap::join(std::span<const T> a, std::span<const T> b) {
  if (b.empty()) return a;
  const size_t size = a.size() + b.size();
  const bool may_grow = !a.empty() && size * sizeof(T) > kFewBytes;
  auto room = may_grow ? room_.extract(a.data() + a.size()) : decltype(room_)::node_type();
  spend_on_copy(b.size_bytes());
  if (room && room.mapped() >= b.size_bytes()) {
    // No value sees past the end of `a`, so none changes.
    std::uninitialized_copy(b.begin(), b.end(), const_cast<T*>(a.data()) + a.size());
    room.key() = a.data() + size;
    room.mapped() -= b.size_bytes();
    room_.insert(std::move(room));
    return {a.data(), size};
  }
  spend_on_copy(a.size_bytes());
  // Only what has outgrown its room once is likely to keep growing.
  size_t spare = 0;
  if (may_grow) spare = room ? size * sizeof(T) / 2 : kFewBytes / 4;
  T* start = static_cast<T*>(allocate(size * sizeof(T) + spare, alignof(T)));
  std::uninitialized_copy(b.begin(), b.end(), std::uninitialized_copy(a.begin(), a.end(), start));
  if (may_grow) room_.emplace(start + size, spare);
  return {start, size};
}

std::string_view Heap::joined(std::string_view a, std::string_view b) {
  check_length(a.size() + b.size());
  const std::span<const char> both = join<char>(a, b);
  return {both.data(), both.size()};
}

Items Heap::joined(Items a, Items b) { return join(a, b); }

void Heap::append(std::string& out, std::string_view text) {
  check_length(out.size() + text.size());
  spend_on_copy(text.size());
  out += text;
}

Value Heap::from_json(const wire::Json& json) {
  const Level level(*this);
  if (const auto* text = json.as<std::string>()) return {std::string_view(*text)};
  if (const auto* flag = json.as<bool>()) return {*flag};
  if (const auto* whole = json.as<int64_t>()) return {*whole};
  if (const auto* number = json.as<double>()) return {*number};
  if (const auto* array = json.as<wire::Json::Array>()) {
    auto* items = make<std::pmr::vector<Value>>(this);
    items->reserve(array->size());
    for (const wire::Json& item : *array) items->push_back(from_json(item));
    return view(*items);
  }
  if (const auto* object = json.as<wire::Json::Object>()) {
    auto* dict = make<Dict>(*this);
    dict->reserve(object->size());
    for (const auto& [name, member] : *object)
      dict->set({std::string_view(name)}, from_json(member));
    return {dict};
  }
  return {None{}};
}

void ListBuilder::add(const Value& item) {
  heap_.spend(1);
  items_.push_back(item);
}

size_t Dict::place_of(const Value& key) const {
  const auto* name = key.as<std::string_view>();
  if (name != nullptr) heap_.spend(name->size() / 8 + (index_ != nullptr ? 8 : 0));
  if (name != nullptr && index_ != nullptr) {
    const auto found = index_->find(*name);
    return found == index_->end() ? entries_.size() : found->second;
  }
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    if (name == nullptr) return equal(heap_, entry.key, key);
    const auto* other = entry.key.as<std::string_view>();
    return other != nullptr && *other == *name;
  });
  const size_t place = found - entries_.begin();
  heap_.spend(place / 4);
  return place;
}

const Value* Dict::find(const Value& key) const {
  const size_t place = place_of(key);
  return place < entries_.size() ? &entries_[place].value : nullptr;
}

void Dict::set(const Value& key, const Value& value) {
  const size_t place = place_of(key);
  if (place < entries_.size()) {
    entries_[place].value = value;
    return;
  }
  entries_.push_back({key, value});
  if (entries_.size() <= kFewEntries) return;
  const size_t indexed = index_ == nullptr ? 0 : place;
  if (index_ == nullptr) index_ = heap_.make<Index>(&heap_);
  for (size_t i = indexed; i < entries_.size(); ++i) {
    if (const auto* name = entries_[i].key.as<std::string_view>()) {
      heap_.spend(name->size() / 8);
      index_->emplace(*name, i);
    }
  }
}

void Dict::clear() {
  entries_.clear();
  index_ = nullptr;
}

std::string describe(const Value& value) {
  if (const auto* undefined = value.as<Undefined>(); undefined && !undefined->name.empty()) {
    return "the undefined " + quote(undefined->name);
  }
  if (value.is<Dict*>() && value.dict() == nullptr) return "a namespace";
  constexpr auto kNames = std::to_array<std::string_view>(
      {"an undefined value", "none", "a boolean", "an integer", "a float", "a string", "a list",
       "a dict", "a loop", "a macro", "a function"});
  return std::string(kNames[value.held.index()]);
}

bool is_true(const Value& value) {
  if (const auto* flag = value.as<bool>()) return *flag;
  if (const auto* text = value.as<std::string_view>()) return !text->empty();
  if (const auto number = value.number()) return *number != 0;
  if (const List* list = value.list()) return !list->items.empty();
  if (const Dict* dict = value.dict()) return !dict->entries().empty();
  return !value.is<Undefined>() && !value.is<None>();
}

bool equal(Heap& heap, const Value& a, const Value& b) {
  const Heap::Level level(heap);
  if (a.is<std::string_view>() && b.is<std::string_view>()) {
    const std::string_view left = *a.as<std::string_view>();
    const std::string_view right = *b.as<std::string_view>();
    if (left.size() != right.size()) return false;
    if (left.data() == right.data()) return true;
    heap.spend(left.size() / 32);
    return left == right;
  }
  if (a.whole() && b.whole()) return a.whole() == b.whole();
  if (a.number() && b.number()) return a.number() == b.number();
  if (a.held.index() != b.held.index()) return false;
  if (const List* list = a.list()) {
    return list->is_tuple == b.list()->is_tuple &&
           std::ranges::equal(list->items, b.list()->items,
                              [&](const Value& x, const Value& y) { return equal(heap, x, y); });
  }
  if (a.is<Dict*>()) {
    return *a.as<Dict*>() == *b.as<Dict*>() ||
           (a.dict() && b.dict() && equal_dicts(heap, *a.dict(), *b.dict()));
  }
  return a.is<Undefined>() || a.is<None>();
}

bool less(Heap& heap, const Value& a, const Value& b) {
  const Heap::Level level(heap);
  if (a.whole() && b.whole()) return *a.whole() < *b.whole();
  if (a.number() && b.number()) return *a.number() < *b.number();
  if (a.is<std::string_view>() && b.is<std::string_view>()) {
    heap.spend_on_copy(
        std::min(a.as<std::string_view>()->size(), b.as<std::string_view>()->size()));
    return *a.as<std::string_view>() < *b.as<std::string_view>();
  }
  if (!a.list() || !b.list()) refuse("cannot order {} and {}", describe(a), describe(b));
  const Items left = a.list()->items;
  const Items right = b.list()->items;
  for (size_t i = 0; i < left.size() && i < right.size(); ++i) {
    if (!equal(heap, left[i], right[i])) return less(heap, left[i], right[i]);
  }
  return left.size() < right.size();
}

Items items_of(Heap& heap, const Value& value) {
  if (const List* list = value.list()) return list->items;
  if (value.is<Undefined>()) return {};
  ListBuilder list(heap);
  if (const Dict* dict = value.dict()) {
    for (const Dict::Entry& entry : dict->entries()) list.add(entry.key);
  } else if (const auto* text = value.as<std::string_view>()) {
    for (std::string_view rest = *text; !rest.empty();) {
      const std::string_view character = first_character(rest);
      list.add({character});
      rest.remove_prefix(character.size());
    }
  } else {
    refuse("cannot loop over {}", describe(value));
  }
  return list.items();
}

size_t length_of(Heap& heap, const Value& value) {
  if (const List* list = value.list()) return list->items.size();
  if (const Dict* dict = value.dict()) return dict->entries().size();
  if (value.is<Undefined>()) return 0;
  const auto* text = value.as<std::string_view>();
  if (text == nullptr) refuse("{} has no length", describe(value));
  heap.spend(text->size() / 8);
  return text->size() - std::ranges::count_if(*text, [](char c) { return continues_character(c); });
}

}  // namespace rateio::language::jinja
