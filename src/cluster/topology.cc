#include "cluster/topology.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

namespace rateio::cluster {
namespace {

constexpr size_t kMostSearchedCards = 10;

struct CardGroup {
  Connected connected;
  uint32_t broken = 0;

  bool beats(const CardGroup& other) const {
    return std::pair(connected.closeness, other.broken) >
           std::pair(other.connected.closeness, broken);
  }
};

CardGroup rate_group(const Topology& topology, std::span<const uint8_t> candidates, CardSet cards) {
  CardGroup group{{.cards = cards}};
  std::optional<Link> weakest;
  for (const uint8_t a : candidates) {
    if ((cards & only_card(a)) == 0) continue;
    for (const uint8_t b : candidates) {
      const Link link = topology[a][b];
      if ((cards & only_card(b)) == 0) {
        group.broken += std::to_underlying(link);
      } else if (a < b) {
        weakest = std::min(weakest.value_or(link), link);
        group.connected.closeness.total += std::to_underlying(link);
      }
    }
  }
  group.connected.closeness.weakest = weakest.value_or(Link::kFar);
  return group;
}

// Adds, each time, the card whose links to those so far are the best.
CardSet grow_group(const Topology& topology, std::span<const uint8_t> candidates, uint8_t seed,
                   uint32_t count) {
  std::vector<Closeness> ties(topology.size(), {.weakest = Link{UINT8_MAX}});
  CardSet cards = only_card(seed);
  for (uint8_t last = seed; std::cmp_less(std::popcount(cards), count); cards |= only_card(last)) {
    std::optional<uint8_t> next;
    for (const uint8_t card : candidates) {
      if (cards & only_card(card)) continue;
      ties[card].weakest = std::min(ties[card].weakest, topology[last][card]);
      ties[card].total += std::to_underlying(topology[last][card]);
      if (!next || ties[card] > ties[*next]) next = card;
    }
    last = *next;
  }
  return cards;
}

// Those whose places in `candidates` are the bits of `places`.
CardSet cards_at(std::span<const uint8_t> candidates, uint64_t places) {
  CardSet cards = 0;
  for (; places != 0; places &= places - 1) {
    cards |= only_card(candidates[std::countr_zero(places)]);
  }
  return cards;
}

}  // namespace

Connected best_connected(const Topology& topology, std::span<const uint8_t> candidates,
                         uint32_t count) {
  const CardSet earliest = cards_at(candidates, ~uint64_t{0} >> (64 - count));
  if (topology.empty()) return {.cards = earliest};
  CardGroup best = rate_group(topology, candidates, earliest);
  const auto consider = [&](CardSet cards) {
    if (const CardGroup group = rate_group(topology, candidates, cards); group.beats(best)) {
      best = group;
    }
  };
  if (candidates.size() > kMostSearchedCards) {
    for (const uint8_t seed : candidates) consider(grow_group(topology, candidates, seed, count));
    return best.connected;
  }
  for (uint64_t places = 1; places < uint64_t{1} << candidates.size(); ++places) {
    if (std::cmp_equal(std::popcount(places), count)) consider(cards_at(candidates, places));
  }
  return best.connected;
}

}  // namespace rateio::cluster
