#include "cluster/fleet.h"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "base/check.h"
#include "base/text.h"

namespace rateio::cluster {
namespace {

Result<> check_node(const NodeSpec& spec) {
  const size_t cards = spec.cards.size();
  if (cards > kMostCardsOnNode) {
    return fail(Code::kInvalid, "node {} has {} cards, and the limit is {}", quote(spec.name),
                cards, kMostCardsOnNode);
  }
  if (std::ranges::contains(spec.cards, 0U, &CardSpec::mib)) {
    return fail(Code::kInvalid, "node {} has a card with no memory", quote(spec.name));
  }
  const auto is_short = [&](const std::vector<Link>& row) { return row.size() != cards; };
  if (spec.topology &&
      (spec.topology->size() != cards || std::ranges::any_of(*spec.topology, is_short))) {
    return fail(Code::kInvalid, "node {} has {} cards, but its topology has {}", quote(spec.name),
                cards, spec.topology->size());
  }
  return {};
}

void sum_room(Node& node) {
  node.free_cpu = std::max<int64_t>(0, node.cpu_balance);
  node.free_mib = std::max<int64_t>(0, node.mib_balance);
  node.room = 0;
  node.most_room = 0;
  for (const Card& card : node.cards) {
    node.room += card.room;
    node.most_room = std::max(node.most_room, card.room);
  }
}

}  // namespace

uint16_t Fleet::Plant::kind_of(const CardSpec& card) {
  const auto named = std::ranges::find_if(
      models, [&](const std::string& name) { return equal_ignoring_case(name, card.model); });
  const auto model = static_cast<uint16_t>(named - models.begin());
  if (named == models.end()) models.push_back(card.model);
  const MigProfile* profiles = card.profiles.empty() ? nullptr : card.profiles.data();
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Kind& kind = kinds[i];
    if (kind.model == model && kind.mib == card.mib &&
        (kind.mig ? kind.mig->profiles().data() : nullptr) == profiles) {
      return i;
    }
  }
  kinds.push_back({model, card.mib});
  if (profiles) kinds.back().mig.emplace(card.profiles);
  return kinds.size() - 1;
}

void Fleet::Plant::find_domains() {
  domain_of.resize(specs.size());
  for (size_t distance = 0; distance < kDistances; ++distance) {
    std::map<std::tuple<size_t, std::string_view, std::string_view>, uint32_t> known;
    for (size_t i = 0; i < specs.size(); ++i) {
      const std::tuple key{distance < 1 ? i : 0,
                           distance < 2 ? std::string_view(specs[i].rack) : "",
                           distance < 3 ? std::string_view(specs[i].zone) : ""};
      const auto [found, added] = known.emplace(key, known.size());
      if (added) domains[distance].emplace_back();
      domains[distance][found->second].push_back(ids[i]);
      domain_of[i][distance] = found->second;
    }
  }
}

Result<Fleet> Fleet::make(std::vector<NodeSpec> specs) {
  if (specs.size() > kMostNodes) {
    return fail(Code::kTooLarge, "there are {} nodes, and the limit is {}", specs.size(),
                kMostNodes);
  }
  Fleet fleet;
  auto plant = std::make_shared<Plant>();
  std::map<std::tuple<uint32_t, uint32_t, std::vector<uint16_t>, const Topology*>, uint32_t> types;
  for (const NodeSpec& spec : specs) {
    RATEIO_TRY(check_node(spec));
    Node node{.cpu_balance = spec.cpu_milli, .mib_balance = spec.host_mib};
    std::vector<uint16_t> kinds;
    for (const CardSpec& card : spec.cards) {
      kinds.push_back(plant->kind_of(card));
      node.cards.push_back({.kind = kinds.back(), .unassigned_mib = card.mib});
    }
    if (plant->kinds.size() > kMostCardKinds) {
      return fail(Code::kTooLarge, "the cards are of more than the limit of {} models and sizes",
                  kMostCardKinds);
    }
    const std::tuple type{spec.cpu_milli, spec.host_mib, kinds, spec.topology.get()};
    node.type = types.emplace(type, types.size()).first->second;
    sum_room(node);
    plant->capacity += kOneCard * spec.cards.size();
    plant->ids.push_back(static_cast<NodeId>(fleet.nodes_.size()));
    fleet.nodes_.push_back(std::move(node));
  }
  plant->specs = std::move(specs);
  plant->find_domains();
  fleet.plant_ = std::move(plant);
  return fleet;
}

const Topology& Fleet::topology(NodeId id) const {
  static const Topology kUnknown;
  return spec(id).topology ? *spec(id).topology : kUnknown;
}

Seat Fleet::seat_on(const Node& node, uint8_t card, const Cut& cut) const {
  if (cut.isolation != Isolation::kMig) return {card};
  const Card& state = node.cards[card];
  return {card, *kinds()[state.kind].mig->best_start(state.taken(), cut.profile)};
}

Card Fleet::with(Card card, const Cut& cut) const {
  const auto& mig = kinds()[card.kind].mig;
  shift(card, cut, mig ? *mig->best_start(card.taken(), cut.profile) : 0, 1);
  return card;
}

bool Fleet::admits(const Placement& placement) const {
  return admits_cards(placement, true) && node(placement.node).free_cpu >= placement.cpu_milli &&
         node(placement.node).free_mib >= placement.host_mib;
}

bool Fleet::can_record(const Placement& placement) const { return admits_cards(placement, false); }

bool Fleet::admits_cards(const Placement& placement, bool counts_foreign) const {
  if (index_of(placement.node) >= nodes_.size()) return false;
  const Node& host = node(placement.node);
  const Cut& cut = placement.cut;
  CardSet seen = 0;
  return std::ranges::all_of(placement.seats, [&](Seat seat) {
    if (seat.card >= host.cards.size() || (seen & only_card(seat.card)) != 0) return false;
    seen |= only_card(seat.card);
    Card card = host.cards[seat.card];
    if (!counts_foreign) card.foreign_mib = card.foreign_slices = 0;
    const Kind& kind = kinds()[card.kind];
    if (card.kind != placement.kind || kind.mig.has_value() != (cut.isolation == Isolation::kMig)) {
      return false;
    }
    if (kind.mig) return kind.mig->allows(card.taken(), cut.profile, seat.start) && fits(card, cut);
    const uint32_t least = cut.isolation == Isolation::kWhole ? kind.mib : 1;
    return cut.mib >= least && cut.mib <= kind.mib && cut.compute_milli <= kWholeCard &&
           fits(card, cut);
  });
}

void Fleet::set_foreign(NodeId id, const Foreign& foreign) {
  Node& node = nodes_[index_of(id)];
  node.cpu_balance +=
      int64_t{std::exchange(node.foreign_cpu, foreign.cpu_milli)} - foreign.cpu_milli;
  node.mib_balance += int64_t{std::exchange(node.foreign_mib, foreign.host_mib)} - foreign.host_mib;
  node.has_foreign = foreign.cpu_milli > 0 || foreign.host_mib > 0;
  for (size_t i = 0; i < node.cards.size(); ++i) {
    Card& card = node.cards[i];
    const Foreign::OnCard use = i < foreign.cards.size() ? foreign.cards[i] : Foreign::OnCard();
    if (const auto& mig = kinds()[card.kind].mig) {
      card.foreign_slices = use.slices & ((1U << mig->memory_slices()) - 1);
    } else {
      card.foreign_mib = use.mib;
    }
    node.has_foreign = node.has_foreign || card.has_foreign();
    measure_room(card);
  }
  sum_room(node);
}

void Fleet::take(const Placement& placement) {
  RATEIO_CHECK(can_record(placement));
  take(nodes_[index_of(placement.node)], placement);
}

void Fleet::shift(Node& node, const Placement& placement, int sign) const {
  node.pods += sign;
  node.cpu_balance -= sign * int64_t{placement.cpu_milli};
  node.mib_balance -= sign * int64_t{placement.host_mib};
  for (const Seat seat : placement.seats) {
    shift(node.cards[seat.card], placement.cut, seat.start, sign);
  }
  sum_room(node);
}

void Fleet::shift(Card& card, const Cut& cut, uint8_t start, int sign) const {
  const Kind& kind = kinds()[card.kind];
  card.sharers += sign;
  card.mode = card.sharers == 0 ? Isolation::kWhole : cut.isolation;
  if (kind.mig) {
    card.slices ^= kind.mig->slices_of(cut.profile, start);
    card.media_taken = card.media_taken != cut.media;
  } else {
    card.unassigned_mib -= sign * cut.mib;
    card.free_compute -= sign * cut.compute_milli;
  }
  measure_room(card);
}

void Fleet::measure_room(Card& card) const {
  const Kind& kind = kinds()[card.kind];
  card.room =
      kind.mig ? kWholeCard - kWholeCard * std::popcount(card.taken()) / kind.mig->memory_slices()
               : std::min<uint64_t>(card.free_compute,
                                    uint64_t{card.free_mib()} * kWholeCard / kind.mib);
}

}  // namespace rateio::cluster
