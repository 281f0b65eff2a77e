#include "cluster/placing.h"

#include <algorithm>
#include <bit>
#include <map>

namespace rateio::cluster {
namespace {

// Goes through the nodes for one way.
class PlaceSearch {
 public:
  PlaceSearch(const Fleet& fleet, const Packer& packer, const Shape& shape, const Way& way,
              const Scope& scope)
      : fleet_(fleet), packer_(packer), shape_(shape), way_(way), scope_(scope) {}

  std::optional<Placement> run() {
    std::vector<bool> seen_empty;
    for (const NodeId id : scope_.nodes) {
      const Node& node = fleet_.node(id);
      if (node.most_room < way_.least_room || node.free_cpu < shape_.cpu_milli ||
          node.free_mib < shape_.host_mib || node.cards.size() < shape_.cards) {
        continue;
      }
      const bool is_empty = node.pods == 0 && !node.has_foreign;
      if (is_empty && node.type < seen_empty.size() && seen_empty[node.type]) continue;
      if (scope_.allows && !scope_.allows(id)) continue;
      if (is_empty) {
        if (node.type >= seen_empty.size()) seen_empty.resize(node.type + 1);
        seen_empty[node.type] = true;
      }
      consider(id, node);
    }
    if (!best_) return std::nullopt;
    return finish(*best_);
  }

 private:
  struct Best {
    NodeId node;
    Option option;
    Closeness closeness;
    double cost;
  };

  const Cut* cut_on(const Card& card) const {
    const std::optional<Cut>& cut = way_.cuts[card.kind];
    const bool usable = card.room >= way_.least_room && cut && fleet_.fits(card, *cut) &&
                        (scope_.opens_cards || card.sharers > 0);
    return usable ? &*cut : nullptr;
  }

  void consider(NodeId id, const Node& node) {
    options_.clear();
    Closeness closeness;
    if (shape_.cards == 0) {
      options_.emplace_back();
    } else if (shape_.cards == 1) {
      list_cards(node);
    } else {
      closeness = list_groups(id, node);
    }
    if (options_.empty() || (best_ && closeness < best_->closeness)) return;
    const Pick pick = packer_.pick(fleet_, node, shape_, options_);
    if (!best_ || closeness > best_->closeness || pick.cost < best_->cost) {
      best_ = {id, options_[pick.option], closeness, pick.cost};
    }
  }

  void list_cards(const Node& node) {
    std::optional<uint16_t> empty_kind;
    for (size_t i = 0; i < node.cards.size(); ++i) {
      const Card& card = node.cards[i];
      if (card.is_empty() && empty_kind == card.kind) continue;
      const Cut* cut = cut_on(card);
      if (!cut) continue;
      if (card.is_empty()) empty_kind = card.kind;
      options_.push_back({only_card(i), cut});
    }
  }

  // The best connected group of each kind, and of those only the closest.
  Closeness list_groups(NodeId id, const Node& node) {
    Closeness closest;
    CardSet seen = 0;
    for (size_t first = 0; first < node.cards.size(); ++first) {
      const Cut* cut = (seen & only_card(first)) == 0 ? cut_on(node.cards[first]) : nullptr;
      if (!cut) continue;
      candidates_.clear();
      for (size_t i = first; i < node.cards.size(); ++i) {
        if (cut_on(node.cards[i]) != cut) continue;
        candidates_.push_back(i);
        seen |= only_card(i);
      }
      if (candidates_.size() < shape_.cards) continue;
      std::ranges::sort(candidates_, {},
                        [&](uint8_t i) { return std::pair(node.cards[i].room, i); });
      const Connected group = connect(fleet_.topology(id));
      if (group.closeness > closest) options_.clear();
      closest = std::max(closest, group.closeness);
      if (group.closeness == closest) options_.push_back({group.cards, cut});
    }
    return closest;
  }

  // Many nodes have the same wiring and the same cards free.
  Connected connect(const Topology& topology) {
    if (topology.empty()) return best_connected(topology, candidates_, shape_.cards);
    const auto [known, added] = groups_.try_emplace({&topology, candidates_});
    if (added) known->second = best_connected(topology, candidates_, shape_.cards);
    return known->second;
  }

  Placement finish(const Best& best) {
    const Node& node = fleet_.node(best.node);
    Placement placement{best.node, shape_.cpu_milli, shape_.host_mib};
    CardSet cards = best.option.cards;
    if (cards == 0) return placement;
    const Card& picked = node.cards[std::countr_zero(cards)];
    if (shape_.cards == 1 && picked.is_empty()) {
      // Of the empty cards, it takes the one that later pods would miss the least.
      candidates_.clear();
      for (size_t i = 0; i < node.cards.size(); ++i) {
        if (node.cards[i] == picked) candidates_.push_back(i);
      }
      cards = connect(fleet_.topology(best.node)).cards;
    }
    placement.kind = picked.kind;
    placement.cut = *best.option.cut;
    for (; cards != 0; cards &= cards - 1) {
      placement.seats.push_back(fleet_.seat_on(node, std::countr_zero(cards), placement.cut));
    }
    return placement;
  }

  const Fleet& fleet_;
  const Packer& packer_;
  const Shape& shape_;
  const Way& way_;
  const Scope& scope_;
  std::vector<Option> options_;
  std::vector<uint8_t> candidates_;
  std::map<std::pair<const Topology*, std::vector<uint8_t>>, Connected> groups_;
  std::optional<Best> best_;
};

}  // namespace

std::optional<Placement> place(const Fleet& fleet, const Packer& packer, const Shape& shape,
                               const Scope& scope) {
  for (const Way& way : shape.ways) {
    if (auto placement = PlaceSearch(fleet, packer, shape, way, scope).run()) return placement;
  }
  return std::nullopt;
}

uint32_t cards_with_room(const Fleet& fleet, const Node& node, const Way& way) {
  uint32_t most = 0;
  for (size_t first = 0; first + most < node.cards.size(); ++first) {
    const uint16_t kind = node.cards[first].kind;
    if (!way.cuts[kind] || (first > 0 && node.cards[first - 1].kind == kind)) continue;
    const auto count = std::ranges::count_if(node.cards, [&](const Card& card) {
      return card.kind == kind && fleet.fits(card, *way.cuts[kind]);
    });
    most = std::max<uint32_t>(most, count);
  }
  return most;
}

bool fits_cards(const Fleet& fleet, const Node& node, const Shape& shape) {
  return shape.cards == 0 || std::ranges::any_of(shape.ways, [&](const Way& way) {
           return node.most_room >= way.least_room &&
                  cards_with_room(fleet, node, way) >= shape.cards;
         });
}

bool fits_node(const Fleet& fleet, const Node& node, const Shape& shape) {
  return node.free_cpu >= shape.cpu_milli && node.free_mib >= shape.host_mib &&
         fits_cards(fleet, node, shape);
}

}  // namespace rateio::cluster
