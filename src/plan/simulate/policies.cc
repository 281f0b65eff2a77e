// The baselines are those of Weng et al., "Beware of Fragmentation", ATC 2023.
#include "plan/simulate/policies.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "cluster/least_waste.h"

namespace rateio::plan::simulate {
namespace {

using cluster::Card;
using cluster::Fleet;
using cluster::Node;
using cluster::Option;
using cluster::Pick;
using cluster::Shape;

class FirstFit : public cluster::Packer {
 public:
  Pick pick(const Fleet& /*fleet*/, const Node& /*node*/, const Shape& /*shape*/,
            std::span<const Option> /*options*/) const override {
    return {};
  }
};

// The node with the least left, in whole points of 100, and then the tightest card.
class BestFit : public cluster::Packer {
 public:
  Pick pick(const Fleet& /*fleet*/, const Node& node, const Shape& shape,
            std::span<const Option> options) const override {
    constexpr double kMostCpu = 128'000;
    constexpr double kMostRoom = 8'000;
    const auto tightest = std::ranges::min_element(options, {}, [&](const Option& option) {
      return option.cut ? node.cards[std::countr_zero(option.cards)].room : 0;
    });
    const double taken = tightest->cut ? (tightest->cut->charge * shape.cards).cards() * 1000 : 0;
    const double left =
        (node.free_cpu - shape.cpu_milli) / kMostCpu + (node.room - taken) / kMostRoom;
    return {static_cast<size_t>(tightest - options.begin()), -std::floor(100 * (1 - left / 2))};
  }
};

// Fragmentation gradient descent. A node's fragmentation is the room that a typical pod could not
// use, and a pod goes where that grows the least, in whole points of 100.
class Fgd : public cluster::Packer {
 public:
  Fgd(const Scenario& scenario, const Fleet& fleet) {
    constexpr double kTypical = 0.95;
    for (Common& kind : common_pods(scenario, fleet, false)) {
      if (pods_ >= kTypical * static_cast<double>(scenario.pods.size())) break;
      pods_ += static_cast<double>(kind.pods);
      if (kind.shape.cards == 0) continue;
      cpus_.push_back(kind.shape.cpu_milli);
      typical_.push_back(std::move(kind));
    }
    std::ranges::sort(cpus_);
    cpus_.erase(std::ranges::unique(cpus_).begin(), cpus_.end());
  }

  Pick pick(const Fleet& fleet, const Node& node, const Shape& shape,
            std::span<const Option> options) const override {
    cards_ = node.cards;
    const double before = fragmentation(fleet, node.free_cpu);
    Pick best;
    for (size_t i = 0; i < options.size(); ++i) {
      cards_ = node.cards;
      for (cluster::CardSet rest = options[i].cards; rest != 0; rest &= rest - 1) {
        Card& card = cards_[std::countr_zero(rest)];
        card = fleet.with(card, *options[i].cut);
      }
      const double gain = before - fragmentation(fleet, node.free_cpu - shape.cpu_milli);
      const double cost = -std::floor(100 / (1 + std::exp(-gain / 1000)));
      if (i == 0 || cost < best.cost) best = {i, cost};
    }
    return best;
  }

 private:
  static constexpr size_t kMostRemembered = size_t{1} << 21;

  static uint64_t hash_of(const Card& card) {
    uint64_t hash = card.free_mib();
    for (const uint64_t part :
         {uint64_t{card.kind} << 16 | card.free_compute,
          uint64_t{card.slices} << 16 | index_of(card.mode) << 1 | (card.media_taken ? 1 : 0)}) {
      hash = (hash << 32 ^ hash >> 29 ^ part) * 0x9E37'79B9'7F4A'7C15;
    }
    return (hash ^ hash >> 32) * 0xD6E8'FEB8'6659'FD93;
  }

  // In thousandths of a card, of `cards_` beside this much CPU.
  double fragmentation(const Fleet& fleet, uint32_t free_cpu) const {
    uint64_t state = 0;
    double room = 0;
    for (const Card& card : cards_) {
      if (card.room == 0) continue;
      state += hash_of(card);
      room += card.room;
    }
    if (usable_.size() > kMostRemembered) {
      usable_.clear();
      starts_.clear();
    }
    const auto [start, added] = starts_.try_emplace(state, usable_.size());
    if (added) remember(fleet);
    return room -
           usable_[start->second + (std::ranges::upper_bound(cpus_, free_cpu) - cpus_.begin())];
  }

  // Adds the room on `cards_` that the pods can use: with no CPU, and with each of `cpus_`.
  void remember(const Fleet& fleet) const {
    usable_.resize(usable_.size() + cpus_.size() + 1);
    const std::span<double> usable = std::span(usable_).last(cpus_.size() + 1);
    for (const Common& kind : typical_) {
      uint32_t cards = 0;
      double room = 0;
      for (const Card& card : cards_) {
        const cluster::Cut* cut = card.room > 0 ? kind.shape.cut_for(card.kind) : nullptr;
        if (!cut || !fleet.fits(card, *cut)) continue;
        ++cards;
        room += card.room;
      }
      if (cards < kind.shape.cards) continue;
      usable[std::ranges::upper_bound(cpus_, kind.shape.cpu_milli) - cpus_.begin()] +=
          room * static_cast<double>(kind.pods) / pods_;
    }
    for (size_t i = 1; i < usable.size(); ++i) usable[i] += usable[i - 1];
  }

  // Those with cards. The others can use no room, and only count among `pods_`.
  std::vector<Common> typical_;
  double pods_ = 0;
  std::vector<uint32_t> cpus_;
  mutable std::vector<Card> cards_;
  // Where the figures for each state of a node's cards start in `usable_`, by its hash.
  mutable std::unordered_map<uint64_t, size_t> starts_;
  mutable std::vector<double> usable_;
};

}  // namespace

std::unique_ptr<cluster::Packer> make_packer(Policy policy, const Scenario& scenario,
                                             const Fleet& fleet) {
  if (policy == Policy::kFgd) return std::make_unique<Fgd>(scenario, fleet);
  if (policy == Policy::kBestFit) return std::make_unique<BestFit>();
  if (policy == Policy::kFirstFit) return std::make_unique<FirstFit>();
  return std::make_unique<cluster::LeastWaste>(fleet);
}

}  // namespace rateio::plan::simulate
