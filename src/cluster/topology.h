// How the cards of a node are connected, and which of them are the closest.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

namespace rateio::cluster {

// From the slowest. Each NVLink more between two cards is one step above kNvLink.
enum class Link : uint8_t { kFar, kNuma, kHostBridge, kSwitches, kSwitch, kNvLink };

// A bit for each card of a node.
using CardSet = uint64_t;

constexpr CardSet only_card(size_t index) { return CardSet{1} << index; }

// A row for each card, with its link to each. It is empty where nothing is known.
using Topology = std::vector<std::vector<Link>>;

struct Closeness {
  // The slowest link sets the pace of a collective.
  Link weakest = Link::kFar;
  uint32_t total = 0;

  friend auto operator<=>(Closeness, Closeness) = default;
};

struct Connected {
  CardSet cards = 0;
  Closeness closeness;
};

// The best connected `count` of `candidates`, which has at least so many. Of equals it takes those
// that break the fewest links to the rest, and then the earliest. It is exact for up to ten
// candidates, and greedy beyond.
Connected best_connected(const Topology& topology, std::span<const uint8_t> candidates,
                         uint32_t count);

}  // namespace rateio::cluster
