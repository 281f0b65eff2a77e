#include "plan/sharing/layouts.h"

#include <algorithm>
#include <map>

#include "cluster/mig.h"

namespace rateio::plan::sharing {
namespace {

bool is_within(std::span<const uint32_t> counts, std::span<const uint32_t> limits) {
  return std::ranges::equal(counts, limits, [](uint32_t a, uint32_t b) { return a <= b; });
}

// One layout for each count of every size.
class LayoutSet {
 public:
  explicit LayoutSet(size_t sizes) : sizes_(sizes) {}

  void add(const Layout& layout) {
    std::vector<uint32_t> counts(sizes_);
    for (const Slot& slot : layout) ++counts[slot.size];
    if (!layout.empty()) layouts_.emplace(std::move(counts), layout);
  }

  std::vector<Layout> fullest() const {
    std::vector<Layout> kept;
    for (const auto& [counts, layout] : layouts_) {
      // One with as many of each size comes later in this order.
      bool is_outdone = false;
      for (auto other = layouts_.upper_bound(counts); other != layouts_.end(); ++other) {
        is_outdone = is_outdone || is_within(counts, other->first);
      }
      if (!is_outdone) kept.push_back(layout);
    }
    return kept;
  }

 private:
  size_t sizes_;
  std::map<std::vector<uint32_t>, Layout> layouts_;
};

}  // namespace

std::vector<Layout> mig_layouts(std::span<const cluster::MigProfile> profiles,
                                const std::vector<bool>& wanted) {
  const cluster::MigRules rules(profiles);
  LayoutSet found(profiles.size());
  std::vector<std::pair<Layout, cluster::Slices>> begun{{{}, 0}};
  for (uint32_t start = 0; start < rules.memory_slices(); ++start) {
    const size_t before = begun.size();
    for (size_t i = 0; i < before; ++i) {
      for (size_t size = 0; size < profiles.size(); ++size) {
        if (!wanted[size] || !rules.allows(begun[i].second, size, start)) continue;
        auto [layout, taken] = begun[i];
        layout.push_back({size, start});
        found.add(layout);
        begun.emplace_back(std::move(layout), taken | rules.slices_of(size, start));
      }
    }
  }
  return found.fullest();
}

std::vector<Layout> free_layouts(std::span<const uint32_t> widths, uint32_t whole,
                                 const std::vector<bool>& wanted) {
  std::vector<std::pair<Layout, uint32_t>> begun{{{}, 0}};
  uint32_t narrowest = whole;
  for (size_t size = widths.size(); size-- > 0;) {
    if (!wanted[size]) continue;
    narrowest = std::min(narrowest, widths[size]);
    // Those that this loop adds get another in their turn.
    for (size_t i = 0; i < begun.size(); ++i) {
      auto [layout, used] = begun[i];
      layout.push_back({size, used});
      if (used + widths[size] <= whole) begun.emplace_back(std::move(layout), used + widths[size]);
    }
  }
  LayoutSet found(widths.size());
  for (const auto& [layout, used] : begun) {
    if (used + narrowest > whole) found.add(layout);
  }
  return found.fullest();
}

}  // namespace rateio::plan::sharing
