// Finds the best free place for one pod. Nothing here changes the fleet.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "cluster/packer.h"

namespace rateio::cluster {

struct Scope {
  std::span<const NodeId> nodes;
  // Which of them may be used. Empty for all.
  std::function<bool(NodeId)> allows;
  // False keeps the pod to cards that are already in use.
  bool opens_cards = true;
};

// By the first way that fits anywhere: the best connected cards, and of those the packer's pick.
std::optional<Placement> place(const Fleet& fleet, const Packer& packer, const Shape& shape,
                               const Scope& scope);

// `node` is one of the fleet's, or a changed copy. The second leaves out CPU and host memory.
bool fits_node(const Fleet& fleet, const Node& node, const Shape& shape);
bool fits_cards(const Fleet& fleet, const Node& node, const Shape& shape);

// The most cards of one kind that have room for a cut of the way.
uint32_t cards_with_room(const Fleet& fleet, const Node& node, const Way& way);

}  // namespace rateio::cluster
