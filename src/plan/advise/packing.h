// How many cards the cluster's own packer needs for some pods.
#pragma once

#include "plan/advise/size.h"

namespace rateio::plan::advise {

inline constexpr uint64_t kPackingSeed = 1;

struct Piece {
  Size size;
  uint32_t cards = 1;
};

// Pods arrive in an order that nobody chooses, and are not moved afterwards. So this is the fewest
// cards on which they all found room in each of several orders, the worst ones among them. Either
// all pieces are MIG instances or none is. Its cost is linear in the pieces.
uint32_t cards_needed(std::vector<Piece> pieces, const Model& model);

}  // namespace rateio::plan::advise
