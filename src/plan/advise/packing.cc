#include "plan/advise/packing.h"

#include <algorithm>
#include <random>

#include "base/check.h"
#include "cluster/least_waste.h"
#include "cluster/placing.h"

namespace rateio::plan::advise {
namespace {

// Placing a pod looks at every node. More pods than this are packed as several clusters, which errs
// towards more cards.
constexpr size_t kLargestLot = 512;
// The fewer the pods, the more their order matters, and the less a trial costs.
constexpr size_t kShuffledPods = 2048;
constexpr size_t kMostShuffles = 64;

cluster::Ask ask_of(const Piece& piece, const Model& model) {
  const Size& size = piece.size;
  cluster::Ask ask{.cards = piece.cards, .isolation = size.isolation};
  if (size.isolation == Isolation::kWhole) return ask;
  if (size.isolation == Isolation::kMig && model.profile(size.profile)) {
    ask.profile = model.profile(size.profile)->name;
    return ask;
  }
  ask.compute_milli = size.compute_milli;
  if (size.isolation != Isolation::kMig) {
    ask.card_mib = std::min(size.mib, model.usable_mib);
  } else if (model.profiles.empty()) {
    // Its profiles are unknown, so instances count by their compute.
    ask.isolation = Isolation::kMps;
  }
  return ask;
}

class Lot {
 public:
  // The largest come first.
  Lot(std::vector<Piece> pieces, const Model& model)
      : pieces_(std::move(pieces)), model_(model), node_cards_(model.node_cards) {
    for (const Piece& piece : pieces_) node_cards_ = std::max(node_cards_, piece.cards);
  }

  uint32_t cards_needed() const {
    const std::vector<std::vector<const Piece*>> orders = make_orders();
    uint64_t milli = 0;
    for (const Piece& piece : pieces_) milli += weight_of(piece);
    // Each charge is rounded up by less than a thousandth.
    auto cards = static_cast<uint32_t>((milli - pieces_.size()) / kWholeCard + 1);
    // More cards change the packer's choices, so an order that has passed is tried again.
    for (size_t passed = 0, next = 0; passed < orders.size();) {
      if (const uint64_t left = left_out(orders[next], cards, next > 0); left > 0) {
        cards += std::max<uint64_t>(1, left / kWholeCard / 2);
        passed = 0;
      } else {
        ++passed;
        next = (next + 1) % orders.size();
      }
    }
    return cards;
  }

 private:
  uint64_t weight_of(const Piece& piece) const {
    return uint64_t{charge_of(piece.size, model_)} * piece.cards;
  }

  // The first is that of apply.sh.
  std::vector<std::vector<const Piece*>> make_orders() const {
    std::vector<const Piece*> order;
    order.reserve(pieces_.size());
    for (const Piece& piece : pieces_) order.push_back(&piece);
    std::vector<std::vector<const Piece*>> orders{order, order, {order.rbegin(), order.rend()}};
    std::mt19937_64 random(kPackingSeed + order.size());
    for (size_t i = 0; i < std::min(kMostShuffles, kShuffledPods / order.size()); ++i) {
      std::ranges::shuffle(order, random);
      orders.push_back(order);
    }
    return orders;
  }

  cluster::Fleet make_fleet(uint32_t cards) const {
    cluster::CardSpec card{model_.is_known ? model_.name : "card",
                           std::max(model_.usable_mib, kWholeCard)};
    if (pieces_.front().size.isolation == Isolation::kMig) card.profiles = model_.profiles;
    std::vector<cluster::NodeSpec> nodes;
    for (uint32_t left = cards; left > 0; left -= nodes.back().cards.size()) {
      nodes.push_back({.name = std::to_string(nodes.size()),
                       .cpu_milli = 1,
                       .host_mib = 1,
                       .cards = std::vector(std::min(left, node_cards_), card)});
    }
    Result<cluster::Fleet> fleet = cluster::Fleet::make(std::move(nodes));
    RATEIO_CHECK(fleet.has_value());
    return std::move(*fleet);
  }

  // The thousandths of cards that find no room.
  uint64_t left_out(std::span<const Piece* const> order, uint32_t cards, bool knows_mix) const {
    cluster::Fleet fleet = make_fleet(cards);
    cluster::LeastWaste packer(fleet);
    const cluster::IsolationPolicy policy = cluster::default_isolation();
    const auto arrive = [&](const Piece& piece) {
      const cluster::Ask ask = ask_of(piece, model_);
      cluster::Shape shape = shape_of(ask, Class::kBatch, policy, fleet);
      RATEIO_CHECK(!shape.ways.empty());
      packer.arrived(fleet, ask, Class::kBatch, shape);
      return shape;
    };
    if (knows_mix) std::ranges::for_each(pieces_, arrive);
    uint64_t left = 0;
    for (const Piece* piece : order) {
      if (const auto placement = place(fleet, packer, arrive(*piece), {.nodes = fleet.ids()})) {
        fleet.take(*placement);
        packer.placed(fleet);
      } else {
        left += weight_of(*piece);
      }
    }
    return left;
  }

  std::vector<Piece> pieces_;
  const Model& model_;
  uint32_t node_cards_;
};

}  // namespace

uint32_t cards_needed(std::vector<Piece> pieces, const Model& model) {
  uint32_t cards = 0;
  std::ranges::stable_sort(pieces, std::greater(), [&](const Piece& piece) {
    return std::pair(piece.cards, charge_of(piece.size, model));
  });
  std::vector<std::vector<Piece>> lots((pieces.size() + kLargestLot - 1) / kLargestLot);
  for (size_t i = 0; i < pieces.size(); ++i) lots[i % lots.size()].push_back(std::move(pieces[i]));
  for (std::vector<Piece>& lot : lots) cards += Lot(std::move(lot), model).cards_needed();
  return cards;
}

}  // namespace rateio::plan::advise
