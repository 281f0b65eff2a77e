#pragma once

#include <utility>

namespace rateio::pool {

// Keeps the last node that left a set or a map for the next that joins it. Most of the pool's
// indexes gain and lose one entry for each request, which then allocates nothing.
template <typename Container>
class SpareNode {
 public:
  SpareNode() = default;
  SpareNode(const SpareNode& /*other*/) {}
  SpareNode(SpareNode&&) noexcept = default;
  SpareNode& operator=(const SpareNode&) = delete;

  void keep(Container::node_type node) { node_ = std::move(node); }
  void erase(Container& from, const auto& key_or_place) { keep(from.extract(key_or_place)); }

  // For a set.
  void insert(Container& into, const Container::key_type& key) {
    if (node_.empty()) {
      into.insert(key);
      return;
    }
    node_.value() = key;
    into.insert(std::exchange(node_, {}));
  }

  // For a map. It is quickest where the entry belongs just before `hint`.
  template <typename Value>
  Container::iterator insert(Container& into, Container::const_iterator hint,
                             const Container::key_type& key, Value&& value) {
    if (node_.empty()) return into.emplace_hint(hint, key, std::forward<Value>(value));
    node_.key() = key;
    node_.mapped() = std::forward<Value>(value);
    return into.insert(hint, std::exchange(node_, {}));
  }

 private:
  Container::node_type node_;
};

}  // namespace rateio::pool
