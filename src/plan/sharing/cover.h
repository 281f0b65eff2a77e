// The fewest cards whose parts serve every model: an integer programme, solved by HiGHS.
#pragma once

#include "plan/sharing/layouts.h"

namespace rateio::plan::sharing {

struct Cover {
  // One part of this size can serve this share of a model's requests.
  struct Use {
    size_t model = 0;
    size_t size = 0;
    double share = 1;
  };

  // Each has at least one use.
  size_t models = 0;
  std::vector<Use> uses;
  // By size: how much of a card it takes, in any unit. It only helps to prove the answer.
  std::vector<uint32_t> widths;
  // Each size that has a use is in at least one.
  std::vector<Layout> layouts;
};

struct Covering {
  // How many of each use, whose shares add up to 1 or more for every model. None can be left out.
  std::vector<uint32_t> parts;
  // How many cards of each layout.
  std::vector<uint32_t> cards;
  // No covering has fewer cards. It is fewer than these only if the time ran out.
  uint32_t least_cards = 0;
};

// On the calling thread. Unless the time runs out, the same cover gives the same answer.
Covering solve_cover(const Cover& cover, Duration time_limit);

}  // namespace rateio::plan::sharing
