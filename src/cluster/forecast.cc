#include "cluster/forecast.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numbers>

namespace rateio::cluster {
namespace {

// A card is taken to fill with pods drawn from the mix until none fits. Arrivals do not go on for
// ever, so it also stops with this weight against the part of the pods that fit: room that only
// one pod in a thousand could use is as good as lost.
constexpr double kStop = 0.01;

class FillOutcomes {
 public:
  explicit FillOutcomes(double room) : waste_(kStop * room) {}

  void add(double chance, double waste) {
    waste_ += chance * waste;
    weight_ += chance;
  }
  float mean() const { return static_cast<float>(waste_ / weight_); }

 private:
  double waste_;
  double weight_ = kStop;
};

// The chance of each cut, as `key_of` sorts them, among the pods that can use a kind of card.
template <typename Key>
std::vector<std::pair<Key, double>> chances(uint16_t kind, const Mix& mix, const auto& key_of) {
  std::map<Key, double> weights;
  double total = 0;
  for (const Mix::Part& part : mix.parts()) {
    const Cut* cut = part.shape.cut_for(kind);
    if (!cut) continue;
    weights[key_of(*cut)] += part.weight * part.shape.cards;
    total += part.weight * part.shape.cards;
  }
  std::vector<std::pair<Key, double>> found(weights.begin(), weights.end());
  for (auto& [key, weight] : found) weight /= total;
  return found;
}

// The mean of max(0, z + X) for a standard normal X.
float mean_excess(float z) {
  constexpr int kReach = 6;
  constexpr int kPerUnit = 32;
  static const auto kTable = [] {
    std::array<float, 2 * kReach * kPerUnit + 2> table{};
    for (size_t i = 0; i < table.size(); ++i) {
      const double at = static_cast<double>(i) / kPerUnit - kReach;
      table[i] = static_cast<float>(at * std::erfc(-at / std::numbers::sqrt2) / 2 +
                                    std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi));
    }
    return table;
  }();
  if (std::abs(z) >= kReach) return std::max(z, 0.0F);
  const float place = (z + kReach) * kPerUnit;
  const auto below = static_cast<size_t>(place);
  return kTable[below] + (kTable[below + 1] - kTable[below]) * (place - static_cast<float>(below));
}

}  // namespace

CardForecast::CardForecast(const Fleet& fleet, uint16_t kind, const Mix& mix) {
  if (const auto& mig = fleet.kinds()[kind].mig) {
    forecast_instances(*mig, kind, mix);
  } else {
    forecast_shares(kind, mix);
  }
}

void CardForecast::forecast_shares(uint16_t kind, const Mix& mix) {
  using Size = std::pair<uint32_t, Isolation>;
  const auto sizes = chances<Size>(kind, mix, [](const Cut& cut) {
    return Size{std::max<int64_t>(1, cut.charge.millionths / 1000), cut.isolation};
  });
  for (const Isolation mode : {Isolation::kTimeSlice, Isolation::kMps}) {
    auto own = sizes;
    std::erase_if(own, [&](const auto& size) { return size.first.second != mode; });
    auto& waste = by_room_[index_of(mode)];
    for (uint32_t room = 0; room <= kWholeCard; ++room) {
      FillOutcomes outcomes(static_cast<double>(room) / kWholeCard);
      for (const auto& [size, chance] : own) {
        if (size.first > room) break;
        outcomes.add(chance, waste[room - size.first]);
      }
      waste[room] = outcomes.mean();
    }
  }
  FillOutcomes outcomes(1);
  for (const auto& [size, chance] : sizes) {
    const auto [milli, mode] = size;
    outcomes.add(chance,
                 mode == Isolation::kWhole ? 0 : by_room_[index_of(mode)][kWholeCard - milli]);
  }
  empty_ = outcomes.mean();
}

void CardForecast::forecast_instances(const MigRules& mig, uint16_t kind, const Mix& mix) {
  const auto profiles = chances<uint8_t>(kind, mix, [](const Cut& cut) { return cut.profile; });
  // An instance only adds bits, so each set follows from larger ones.
  for (size_t taken = size_t{1} << mig.memory_slices(); taken-- > 0;) {
    FillOutcomes outcomes(1 - static_cast<double>(std::popcount(taken)) / mig.memory_slices());
    for (const auto& [profile, chance] : profiles) {
      if (const auto start = mig.best_start(taken, profile)) {
        outcomes.add(chance, by_slices_[taken | mig.slices_of(profile, *start)]);
      }
    }
    by_slices_[taken] = outcomes.mean();
  }
  empty_ = by_slices_[0];
}

HostForecast::HostForecast(const Mix& mix, uint32_t Shape::* resource) {
  double units = 0;
  double pods = 0;
  for (const Mix::Part& part : mix.parts()) {
    units += part.weight * (part.shape.*resource);
    pods += part.weight;
  }
  if (units == 0) return;
  const double demand = mix.demand();
  cards_per_unit_ = static_cast<float>(demand / units);
  for (const Mix::Part& part : mix.parts()) {
    const double worth = (part.shape.*resource) * demand / units;
    variance_ += static_cast<float>(part.weight * std::pow(worth - part.cards, 2) / demand);
    // What shuts out a pod with several cards leaves them usable by the rest.
    const double steps = std::min<double>(std::round(worth * kStepsPerCard), kSteps);
    if (part.shape.cards > 1 || steps < 1) continue;
    shut_out_[static_cast<size_t>(steps) - 1] += static_cast<float>(part.weight / pods);
  }
  for (size_t step = kSteps - 1; step > 0; --step) shut_out_[step - 1] += shut_out_[step];
}

float HostForecast::shortfall(uint32_t free, float usable) const {
  if (cards_per_unit_ == 0 || usable <= 0) return 0;
  // What the pods that fill the cards will want is a sum of many, so it is taken as normal.
  const float spread = std::sqrt(variance_ * usable) + 1e-3F;
  const float lack = usable - static_cast<float>(free) * cards_per_unit_;
  return std::min(usable, spread * mean_excess(lack / spread));
}

}  // namespace rateio::cluster
