// How many cards the cluster's own packer needs for some pods.
#pragma once

#include "plan/advise/size.h"

namespace rateio::plan::advise {

inline constexpr uint64_t kPackingSeed = 1;

struct Piece {
  Size size;
  uint32_t cards = 1;
};

// The fewest cards on which all found room in each of several trials. In one the scheduler is new,
// and they come largest first, as apply.sh sees to. In the others it has seen them before, and they
// come smallest first or shuffled, as when pods restart. Either all pieces are MIG instances or
// none is. Its cost is linear in the pieces.
uint32_t cards_needed(std::vector<Piece> pieces, const Model& model);

}  // namespace rateio::plan::advise
