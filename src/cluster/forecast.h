// What will be left unused once pods like those of the mix have filled the cluster. All is in
// cards.
#pragma once

#include <array>
#include <vector>

#include "cluster/mix.h"

namespace rateio::cluster {

// The part of a card that will stay empty because nothing fits it.
class CardForecast {
 public:
  CardForecast(const Fleet& fleet, uint16_t kind, const Mix& mix);

  float waste(const Card& card) const {
    if (card.is_empty()) return empty_;
    if (card.taken() != 0) return by_slices_[card.taken()];
    return card.mode == Isolation::kWhole ? 0 : by_room_[index_of(card.mode)][card.room];
  }

 private:
  void forecast_shares(uint16_t kind, const Mix& mix);
  void forecast_instances(const MigRules& mig, uint16_t kind, const Mix& mix);

  float empty_ = 0;
  // For time-slicing and for MPS.
  std::array<std::array<float, kWholeCard + 1>, 2> by_room_{};
  std::array<float, kSliceSets> by_slices_{};
};

// The room on a node's cards that will stay empty for want of its CPU, or of its memory.
class HostForecast {
 public:
  HostForecast() = default;
  HostForecast(const Mix& mix, uint32_t Shape::* resource);

  // Of `usable` cards, those that `free` is not expected to stretch to.
  float shortfall(uint32_t free, float usable) const;
  // The part of pods that want more than `free`.
  float shut_out(uint32_t free) const {
    const float step = static_cast<float>(free) * cards_per_unit_ * kStepsPerCard;
    return step < kSteps ? shut_out_[static_cast<size_t>(step)] : 0;
  }

 private:
  static constexpr size_t kStepsPerCard = 32;
  static constexpr size_t kSteps = 16 * kStepsPerCard;

  // Zero where pods ask for none.
  float cards_per_unit_ = 0;
  // Of what it takes to fill one card, in cards' worth.
  float variance_ = 0;
  std::array<float, kSteps> shut_out_{};
};

}  // namespace rateio::cluster
