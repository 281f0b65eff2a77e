// Where MIG instances may stand on a card, and where they should.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "cluster/cards.h"

namespace rateio::cluster {

// A bit for each memory slice that an instance in use stands on. The rest may be cut anew.
using Slices = uint8_t;

inline constexpr size_t kSliceSets = 256;

// A layout is legal when each instance has one of its profile's starts and none overlap: the starts
// are such that compute slices and the counts of instances cannot then run over.
class MigRules {
 public:
  // `profiles` go from the smallest to the whole card, and must outlive the rules.
  explicit MigRules(std::span<const MigProfile> profiles);

  std::span<const MigProfile> profiles() const { return profiles_; }
  uint32_t memory_slices() const { return profiles_.back().memory_slices; }
  uint32_t compute_slices() const { return profiles_.back().compute_slices; }

  std::optional<uint8_t> smallest_with(uint32_t mib, uint32_t compute_milli) const;
  // Whether the profile also comes with the card's media engines, as "+me".
  bool has_media_form(uint8_t profile) const;

  Slices slices_of(uint8_t profile, uint8_t start) const;
  bool allows(Slices taken, uint8_t profile, uint8_t start) const;

  // The start that leaves the most places for the largest profile, then for the next, and so on.
  std::optional<uint8_t> best_start(Slices taken, uint8_t profile) const {
    return best_starts_[profile][taken];
  }

 private:
  std::vector<uint32_t> places_left(Slices taken) const;

  std::span<const MigProfile> profiles_;
  std::vector<std::array<std::optional<uint8_t>, kSliceSets>> best_starts_;
};

}  // namespace rateio::cluster
