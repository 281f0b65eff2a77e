// The ways to cut a card into parts, each of which serves one model.
#pragma once

#include <span>
#include <vector>

#include "cluster/cards.h"

namespace rateio::plan::sharing {

struct Slot {
  // Its place in the list of sizes.
  size_t size = 0;
  uint32_t start = 0;
};

using Layout = std::vector<Slot>;

// Both give only the sizes that are `wanted`, and leave out a layout where another has as many of
// each size.

// The sizes are `profiles`, and a start is a memory slice.
std::vector<Layout> mig_layouts(std::span<const cluster::MigProfile> profiles,
                                const std::vector<bool>& wanted);

// Any of `widths` that add up to no more than `whole`.
std::vector<Layout> free_layouts(std::span<const uint32_t> widths, uint32_t whole,
                                 const std::vector<bool>& wanted);

}  // namespace rateio::plan::sharing
