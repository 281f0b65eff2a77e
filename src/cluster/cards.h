// Common cards and their MIG profiles, for planning without one at hand. A real card's memory
// varies a little with its driver and with ECC, so ask the driver where there is one.
#pragma once

#include <span>
#include <string_view>

#include "base/units.h"

namespace rateio::cluster {

struct MigProfile {
  std::string_view name;
  uint32_t compute_slices = 1;
  // An instance takes this many memory slices in a row, from one whose bit is set in `starts`.
  uint32_t memory_slices = 1;
  uint32_t starts = 1;
  Bytes memory;
};

struct CardModel {
  std::string_view name;
  Bytes memory;
  // From the smallest up, without those that only add media engines. Empty where it has no MIG.
  std::span<const MigProfile> profiles;
};

std::span<const CardModel> card_models();

// Letter case, punctuation and words such as "NVIDIA" do not matter, and a name may leave out the
// memory where the card comes in one size.
Result<CardModel> find_card_model(std::string_view name);

}  // namespace rateio::cluster
