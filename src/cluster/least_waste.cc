#include "cluster/least_waste.h"

#include <algorithm>
#include <bit>

namespace rateio::cluster {
namespace {

// In cards of waste: the price of a card of a scarce kind, and of one in a scarce block.
constexpr double kKindPrice = 0.5;
constexpr double kBlockPrice = 0.1;
// Only enough to settle ties for the fuller node.
constexpr float kTidiness = 1e-4F;

// An empty card suits any pod and any mode, also those that the mix has not shown yet.
constexpr float kEmptyCardPrice = 0.01F;
// Where pods end, a gap on a full node is soon filled, but a node that they are spread over stays
// in use. So the more of them end, the more it counts to keep the free room on few nodes.
constexpr float kTidinessInTurnover = 0.03F;
// In starts and ends.
constexpr float kTurnoverWindow = 64;

constexpr uint64_t kMostArrivalsUnlearnt = 256;
// Prices are set again once one node in so many may have changed.
constexpr size_t kNodesPerChange = 32;

// What is plentiful costs next to nothing, and the price is full once demand reaches supply.
float scarcity_price(double full, double demand_over_supply) {
  const double pressure = std::min(1.0, demand_over_supply);
  return static_cast<float>(full * pressure * pressure);
}

}  // namespace

LeastWaste::LeastWaste(const Fleet& fleet) {
  for (const NodeId id : fleet.ids()) {
    for (size_t cards = 2; cards <= fleet.spec(id).cards.size(); ++cards) {
      host_sizes_[cards].insert(fleet.spec(id).cpu_milli);
    }
  }
  learn(fleet);
}

void LeastWaste::arrived(const Fleet& fleet, const Ask& ask, Class rank, const Shape& shape) {
  mix_.add(ask, rank, shape);
  if (++arrivals_ - learnt_at_ >= std::min(kMostArrivalsUnlearnt, 1 + learnt_at_ / 2)) learn(fleet);
}

void LeastWaste::changed(const Fleet& fleet, bool is_end) {
  turnover_ += ((is_end ? 2.0F : 0.0F) - turnover_) / kTurnoverWindow;
  if (++changes_ * kNodesPerChange < fleet.nodes().size()) return;
  changes_ = 0;
  price_kinds(fleet);
  price_blocks(fleet);
}

void LeastWaste::learn(const Fleet& fleet) {
  mix_.age(arrivals_ - std::exchange(learnt_at_, arrivals_));
  const size_t kinds = fleet.kinds().size();
  cards_.clear();
  for (size_t kind = 0; kind < kinds; ++kind) cards_.emplace_back(fleet, kind, mix_);
  cpu_ = HostForecast(mix_, &Shape::cpu_milli);
  memory_ = HostForecast(mix_, &Shape::host_mib);

  choosy_.clear();
  // By their cards, and by how many of the sizes of host are too small for them.
  std::map<std::pair<uint32_t, ptrdiff_t>, std::pair<double, double>> blocks;
  const double total = mix_.demand();
  for (const Mix::Part& part : mix_.parts()) {
    const double demand = part.weight * part.cards / total;
    std::vector<uint16_t> usable;
    for (size_t kind = 0; kind < kinds; ++kind) {
      if (part.shape.cut_for(kind)) usable.push_back(kind);
    }
    if (usable.size() < kinds) choosy_[usable] += demand;
    if (part.cards < part.shape.cards) continue;
    const std::set<uint32_t>& sizes = host_sizes_[part.shape.cards];
    auto& sums = blocks[{part.shape.cards,
                         std::distance(sizes.begin(), sizes.lower_bound(part.shape.cpu_milli))}];
    sums.first += demand;
    sums.second += demand * part.shape.cpu_milli;
  }
  blocks_.clear();
  for (const auto& [key, sums] : blocks) {
    blocks_.push_back(
        {static_cast<int>(key.first), static_cast<uint32_t>(sums.second / sums.first), sums.first});
  }
  price_kinds(fleet);
  price_blocks(fleet);
}

// Both prices suppose that pods of the mix will come until they would fill all that is free.
void LeastWaste::price_kinds(const Fleet& fleet) {
  kind_prices_.assign(fleet.kinds().size(), 0);
  if (choosy_.empty()) return;
  std::vector<double> free(kind_prices_.size());
  double all_free = 0;
  for (const Node& node : fleet.nodes()) {
    for (const Card& card : node.cards) free[card.kind] += card.room;
    all_free += node.room;
  }
  std::vector<double> pressure(free.size());
  for (const auto& [kinds, demand] : choosy_) {
    double supply = 1;
    for (const uint16_t kind : kinds) supply += free[kind];
    for (const uint16_t kind : kinds) pressure[kind] += demand * all_free / supply;
  }
  for (size_t kind = 0; kind < free.size(); ++kind) {
    kind_prices_[kind] = scarcity_price(kKindPrice, pressure[kind]);
  }
}

void LeastWaste::price_blocks(const Fleet& fleet) {
  if (blocks_.empty()) return;
  std::vector<int64_t> supply(blocks_.size());
  double all_free = 0;
  for (const Node& node : fleet.nodes()) {
    all_free += static_cast<double>(node.room) / kWholeCard;
    if (node.most_room < kWholeCard) continue;
    const int64_t empty = std::ranges::count_if(node.cards, &Card::is_empty);
    for (size_t i = 0; i < blocks_.size(); ++i) {
      if (node.free_cpu >= blocks_[i].cpu_milli) supply[i] += empty - empty % blocks_[i].cards;
    }
  }
  for (size_t i = 0; i < blocks_.size(); ++i) {
    // However rare its pods are, one more is expected: it would wait for a whole node to drain.
    const double pressure = (blocks_[i].demand * all_free + blocks_[i].cards) /
                            std::max(1.0, static_cast<double>(supply[i]));
    blocks_[i].price = scarcity_price(kBlockPrice, pressure);
  }
}

void LeastWaste::count(Outlook& outlook, const Card& card, int sign) const {
  const float room = static_cast<float>(sign * card.room) / kWholeCard;
  const float waste = static_cast<float>(sign) * cards_[card.kind].waste(card);
  outlook.room += room;
  outlook.waste += waste;
  outlook.worth += kind_prices_[card.kind] * (room - waste);
  outlook.empty += card.is_empty() ? sign : 0;
}

float LeastWaste::loss(const Outlook& outlook, uint32_t free_cpu, uint32_t free_mib) const {
  const float usable = outlook.room - outlook.waste;
  float loss = outlook.waste - outlook.worth - kEmptyCardPrice * static_cast<float>(outlook.empty);
  loss -= (kTidiness + kTidinessInTurnover * turnover_) * outlook.room * outlook.room;
  loss += std::max(cpu_.shortfall(free_cpu, usable), memory_.shortfall(free_mib, usable));
  loss += usable * std::max(cpu_.shut_out(free_cpu), memory_.shut_out(free_mib));
  for (const Block& block : blocks_) {
    if (outlook.empty < block.cards || free_cpu < block.cpu_milli) continue;
    loss -= block.price * static_cast<float>(outlook.empty - outlook.empty % block.cards);
  }
  return loss;
}

Pick LeastWaste::pick(const Fleet& fleet, const Node& node, const Shape& shape,
                      std::span<const Option> options) const {
  Outlook before;
  for (const Card& card : node.cards) {
    if (card.room > 0) count(before, card, 1);
  }
  Pick best;
  for (size_t i = 0; i < options.size(); ++i) {
    Outlook after = before;
    for (CardSet cards = options[i].cards; cards != 0; cards &= cards - 1) {
      const Card& card = node.cards[std::countr_zero(cards)];
      count(after, card, -1);
      count(after, fleet.with(card, *options[i].cut), 1);
    }
    const float cost = loss(after, node.free_cpu - shape.cpu_milli, node.free_mib - shape.host_mib);
    if (i == 0 || cost < best.cost) best = {i, cost};
  }
  best.cost -= loss(before, node.free_cpu, node.free_mib);
  return best;
}

}  // namespace rateio::cluster
