#include "cluster/defragment.h"

#include <algorithm>

#include "cluster/attempt.h"

namespace rateio::cluster {
namespace {

// How often the pods of one card or node are placed again, with the one that failed going first.
constexpr size_t kMostOrders = 4;

struct Clearing {
  NodeId node;
  std::optional<uint8_t> card;
  std::vector<const Entry*> pods;
  double loss = 0;
};

std::vector<Clearing> clearings_of(const Ledger& ledger, Goal goal, NodeId id) {
  const std::vector<Entry*>& residents = ledger.on(id);
  const Node& node = ledger.plan().node(id);
  if (goal == Goal::kNode) {
    if (node.cards.empty() || std::ranges::any_of(node.cards, &Card::has_foreign)) return {};
    return {{id, std::nullopt, {residents.begin(), residents.end()}}};
  }
  std::vector<Clearing> clearings;
  clearings.reserve(node.cards.size());
  for (size_t card = 0; card < node.cards.size(); ++card) clearings.push_back({id, card});
  for (const Entry* entry : residents) {
    for (const Seat seat : entry->placement.seats) clearings[seat.card].pods.push_back(entry);
  }
  std::erase_if(clearings, [&](const Clearing& c) { return node.cards[*c.card].has_foreign(); });
  return clearings;
}

// The moves of as many pods as fit, in their order.
std::vector<Move> rehouse(Ledger& ledger, const Packer& packer, const Clearing& clearing) {
  const Fleet& fleet = ledger.plan();
  Trial trial(ledger);
  for (const Entry* entry : clearing.pods) trial.give(entry->pod.tenant, entry->placement);
  std::vector<Move> moves;
  for (const Entry* entry : clearing.pods) {
    const auto allows = [&](NodeId id) {
      const Node& node = fleet.node(id);
      return entry->pod.may_use(id) && ledger.is_settled(id) &&
             (clearing.card || node.pods > 0 || node.cards.empty());
    };
    const std::optional<Placement> placement =
        place(fleet, packer, Attempt{entry->job}.allowance(ledger, *entry),
              {fleet.ids(), allows, !clearing.card});
    if (!placement) break;
    trial.take(entry->pod.tenant, *placement);
    moves.push_back({entry->pod.id, entry->placement, *placement});
  }
  return moves;
}

}  // namespace

std::optional<Defragmentation> plan_defragmentation(Ledger& ledger, const Packer& packer, Goal goal,
                                                    Time now, Time started_by) {
  const auto can_move = [&](const Entry* entry) {
    return entry->pod.movable && entry->pod.gang.empty() && entry->started <= started_by &&
           !ledger.is_protected(*entry);
  };
  std::vector<Clearing> clearings;
  for (const NodeId id : ledger.plan().ids()) {
    if (!ledger.is_settled(id)) continue;
    for (Clearing& clearing : clearings_of(ledger, goal, id)) {
      if (clearing.pods.empty() || !std::ranges::all_of(clearing.pods, can_move)) continue;
      for (const Entry* entry : clearing.pods) {
        clearing.loss += entry->placement.charge().cards() * (1 + to_seconds(now - entry->started));
      }
      clearings.push_back(std::move(clearing));
    }
  }
  std::ranges::stable_sort(clearings, {},
                           [](const Clearing& c) { return std::pair(c.pods.size(), c.loss); });
  for (Clearing& clearing : clearings) {
    std::vector<const Entry*>& pods = clearing.pods;
    std::ranges::stable_sort(pods, std::greater(),
                             [](const Entry* entry) { return entry->placement.charge(); });
    for (size_t order = 0; order < kMostOrders; ++order) {
      std::vector<Move> moves = rehouse(ledger, packer, clearing);
      if (moves.size() == pods.size()) return {{clearing.node, clearing.card, std::move(moves)}};
      if (moves.empty()) break;
      const auto failed = pods.begin() + std::ssize(moves);
      std::rotate(pods.begin(), failed, failed + 1);
    }
  }
  return std::nullopt;
}

}  // namespace rateio::cluster
