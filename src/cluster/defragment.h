// Plans the fewest moves that would empty a card or a node.
#pragma once

#include "cluster/ledger.h"
#include "cluster/packer.h"

namespace rateio::cluster {

enum class Goal : uint8_t { kCard, kNode };

struct Move {
  PodId pod{};
  Placement from;
  Placement to;
};

struct Defragmentation {
  NodeId node{};
  // None where the goal is the node.
  std::optional<uint8_t> card;
  // Once all these pods have left, each has its new place, and within its limits.
  std::vector<Move> moves;
};

// A pod moves only if it is movable, in no gang, not online within its guarantee, and has run since
// `started_by`. No move takes an empty card, or for a node an empty node. Of plans with equally few
// moves it gives the one that loses the least work. The ledger is as it was afterwards.
std::optional<Defragmentation> plan_defragmentation(Ledger& ledger, const Packer& packer, Goal goal,
                                                    Time now, Time started_by);

}  // namespace rateio::cluster
