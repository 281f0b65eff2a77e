#include "cluster/preemption.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace rateio::cluster {
namespace {

// Enough to try every set of eight.
constexpr int kStepsOnNode = 512;

class VictimSearch {
 public:
  VictimSearch(Ledger& ledger, const Packer& packer, const Attempt& attempt, const Victims& victims,
               int round)
      : ledger_(ledger),
        fleet_(ledger.plan()),
        packer_(packer),
        attempt_(attempt),
        victims_(victims),
        rights_(ledger, attempt),
        round_(round),
        trial_(ledger),
        is_out_(victims.all.size()) {}

  std::optional<Preemption> run() {
    Preemption found;
    std::vector<NodeId> gang = nodes_of(*attempt_.job);
    for (const Entry* entry : attempt_.pods) {
      entry_ = entry;
      const Scope scope{attempt_.only ? std::span(&*attempt_.only, 1) : fleet_.ids(),
                        [&](NodeId id) { return attempt_.may_use(*entry, id); }};
      std::optional<Placement> placement;
      if (attempt_.pods.size() > 1) {
        placement =
            place_member(ledger_, packer_, attempt_.allowance(ledger_, *entry), scope, gang);
      }
      if (!placement) placement = make_room(scope);
      if (!placement) return std::nullopt;
      trial_.take(attempt_.tenant(), *placement);
      gang.push_back(placement->node);
      found.placements.push_back(*placement);
    }
    std::ranges::stable_sort(out_, std::greater(), [&](uint32_t i) { return victim(i).loss; });
    for (const uint32_t i : out_) {
      if (!put_back(victim(i))) found.victims.push_back(victim(i));
    }
    return found;
  }

 private:
  struct Best {
    double loss = std::numeric_limits<double>::infinity();
    std::vector<uint32_t> victims;
    std::optional<Placement> placement;
  };

  const Victim& victim(uint32_t i) const { return victims_.all[i]; }
  bool is_open(uint32_t i) const { return victim(i).round <= round_ && !is_out_[i]; }

  void take_out(uint32_t i) {
    for (const Entry* entry : running_in(*victim(i).job)) {
      trial_.give(entry->pod.tenant, entry->placement);
    }
  }

  // A later pod's victims, or those for a limit, may have made an earlier one needless.
  bool put_back(const Victim& spared) {
    const size_t mark = trial_.mark();
    const bool fits = std::ranges::all_of(running_in(*spared.job), [&](const Entry* entry) {
      const Placement& placement = entry->placement;
      const std::optional<Limit> limit = ledger_.planned_use().limit_against(
          entry->pod.tenant, ledger_.model_of(placement), placement.charge());
      if (limit || !fleet_.admits(placement)) return false;
      trial_.take(entry->pod.tenant, placement);
      return true;
    });
    if (!fits) trial_.undo_to(mark);
    return fits;
  }

  std::optional<Placement> make_room(const Scope& scope) {
    wish_ = attempt_.wish(ledger_, *entry_);
    best_ = {};
    if (wish_.ways.empty() || !limits_can_give()) return std::nullopt;
    // There may be room already, and only a limit in the way.
    if (is_limited_) {
      if (const auto free = place(fleet_, packer_, wish_, scope)) prove(free->node, 0);
    }
    std::vector<std::pair<double, const Victims::Lot*>> lots;
    const uint32_t room = std::ranges::min_element(wish_.ways, {}, &Way::least_room)->least_room;
    std::span<const Victims::Lot> open = victims_.lots;
    if (attempt_.only)
      open = std::ranges::equal_range(open, *attempt_.only, {}, &Victims::Lot::node);
    for (const Victims::Lot& lot : open) {
      if (lot.could_take(wish_, room) && scope.allows(lot.node))
        lots.emplace_back(least_loss(lot, room), &lot);
    }
    std::ranges::make_heap(lots, std::greater());
    for (; !lots.empty() && lots.front().first < best_.loss; lots.pop_back()) {
      std::ranges::pop_heap(lots, std::greater());
      search(*lots.back().second);
    }
    for (const uint32_t i : best_.victims) {
      take_out(i);
      is_out_[i] = true;
      out_.push_back(i);
    }
    return best_.placement;
  }

  bool eases(const Victim& candidate, const Limit& limit) const {
    return ledger_.tenants().is_in(candidate.job->first().tenant, limit.tenant) &&
           std::ranges::any_of(running_in(*candidate.job), [&](const Entry* entry) {
             const uint16_t model = ledger_.model_of(entry->placement);
             return !entry->placement.seats.empty() && limit.model.value_or(model) == model;
           });
  }

  // Adds the cheapest victims, on any node, until no limit is against so much more of a model.
  // Returns the loss with them, or nothing if that is no better than the best.
  std::optional<double> ease_limits(uint16_t model, Amount charge, double loss) {
    const auto against = [&] {
      return ledger_.planned_use().limit_against(attempt_.tenant(), model, charge);
    };
    if (!against()) return loss;
    if (cheapest_.empty()) {
      cheapest_.resize(victims_.all.size());
      std::ranges::iota(cheapest_, 0U);
      std::ranges::stable_sort(cheapest_, {}, [&](uint32_t i) { return victim(i).loss; });
    }
    std::optional<Limit> limit = against();
    for (const uint32_t i : cheapest_) {
      if (loss + victim(i).loss >= best_.loss) break;
      if (!is_open(i) || !eases(victim(i), *limit) || std::ranges::contains(chosen_, i) ||
          !rights_.over(*victim(i).job)) {
        continue;
      }
      take_out(i);
      chosen_.push_back(i);
      loss += victim(i).loss;
      limit = against();
      if (!limit) return loss;
    }
    return std::nullopt;
  }

  // Drops from the wish what no evictions could bring within the limits.
  bool limits_can_give() {
    is_limited_ = false;
    wish_ = narrowed(std::move(wish_), fleet_, [&](uint16_t model, Amount charge) {
      if (!ledger_.planned_use().limit_against(attempt_.tenant(), model, charge)) return true;
      is_limited_ = true;
      const size_t mark = trial_.mark();
      const bool can = ease_limits(model, charge, 0).has_value();
      trial_.undo_to(mark);
      chosen_.clear();
      return can;
    });
    return !wish_.ways.empty();
  }

  // No set of the lot's victims that makes room loses less.
  double least_loss(const Victims::Lot& lot, uint32_t room) const {
    double least = std::numeric_limits<double>::infinity();
    double least_rate = least;
    for (uint32_t at = lot.begin; at < lot.end; ++at) {
      const uint32_t i = victims_.on_nodes[at];
      if (!is_open(i)) continue;
      least = std::min(least, victim(i).loss);
      least_rate = std::min(least_rate, victim(i).loss / std::max(1e-6, victim(i).cards));
    }
    // Room is rounded down, by up to a thousandth on each card.
    const Node& node = fleet_.node(lot.node);
    const double lack = (static_cast<double>(wish_.cards) * room - node.room -
                         static_cast<double>(node.cards.size())) /
                        kWholeCard;
    return lack > 0 ? std::max(least, lack * least_rate) : least;
  }

  void shift_on_copy(uint32_t i, bool takes) {
    for (const Entry* entry : running_in(*victim(i).job)) {
      if (entry->placement.node != node_id_) continue;
      if (takes) {
        fleet_.take(node_, entry->placement);
      } else {
        fleet_.give(node_, entry->placement);
      }
    }
  }

  void search(const Victims::Lot& lot) {
    node_id_ = lot.node;
    node_ = fleet_.node(lot.node);
    undecided_.clear();
    for (uint32_t at = lot.begin; at < lot.end; ++at) {
      const uint32_t i = victims_.on_nodes[at];
      if (is_open(i) && rights_.over(*victim(i).job)) undecided_.push_back(i);
    }
    for (const uint32_t i : undecided_) shift_on_copy(i, false);
    if (!fits_node(fleet_, node_, wish_)) return;
    std::ranges::sort(undecided_, {}, [&](uint32_t i) { return std::pair(-victim(i).loss, i); });
    steps_left_ = kStepsOnNode + static_cast<int>(undecided_.size());
    branch(0, 0);
  }

  // The pod fits the copy of the node, which lacks the chosen victims and those from `next` on.
  // Sparing the dearest first makes the first set found a good one.
  void branch(size_t next, double loss) {
    if (steps_left_-- <= 0 || loss >= best_.loss) return;
    if (next == undecided_.size()) {
      prove(node_id_, loss);
      return;
    }
    const uint32_t i = undecided_[next];
    shift_on_copy(i, true);
    if (fits_node(fleet_, node_, wish_)) branch(next + 1, loss);
    shift_on_copy(i, false);
    // Its tenant may have stopped borrowing with the victims so far.
    if (loss + victim(i).loss >= best_.loss || !rights_.over(*victim(i).job)) return;
    const size_t mark = trial_.mark();
    take_out(i);
    chosen_.push_back(i);
    branch(next + 1, loss + victim(i).loss);
    chosen_.pop_back();
    trial_.undo_to(mark);
  }

  // Places the pod on the plan without the chosen victims, and keeps the result if it is the best.
  void prove(NodeId node, double loss) {
    const Scope only{{&node, 1}};
    std::optional<Placement> placement =
        place(fleet_, packer_, attempt_.allowance(ledger_, *entry_), only);
    if (!placement) placement = place(fleet_, packer_, wish_, only);
    if (!placement) return;
    const size_t mark = trial_.mark();
    const size_t count = chosen_.size();
    if (const auto total = ease_limits(ledger_.model_of(*placement), placement->charge(), loss)) {
      best_ = {*total, chosen_, placement};
    }
    chosen_.resize(count);
    trial_.undo_to(mark);
  }

  Ledger& ledger_;
  const Fleet& fleet_;
  const Packer& packer_;
  const Attempt& attempt_;
  const Victims& victims_;
  Rights rights_;
  int round_;
  Trial trial_;
  // Victims for the pods so far.
  std::vector<bool> is_out_;
  std::vector<uint32_t> out_;
  std::vector<uint32_t> cheapest_;

  // The pod at hand.
  const Entry* entry_ = nullptr;
  Shape wish_;
  bool is_limited_ = false;
  Best best_;

  // The node at hand.
  NodeId node_id_{};
  Node node_;
  std::vector<uint32_t> undecided_;
  std::vector<uint32_t> chosen_;
  int steps_left_ = 0;
};

std::optional<Preemption> search_each_node(Ledger& ledger, const Packer& packer, Attempt attempt,
                                           const Victims& victims, int round) {
  std::optional<Preemption> best;
  double least = std::numeric_limits<double>::infinity();
  for (const NodeId node : ledger.plan().ids()) {
    attempt.only = node;
    std::optional<Preemption> found = VictimSearch(ledger, packer, attempt, victims, round).run();
    if (!found) continue;
    const double loss = std::ranges::fold_left(
        found->victims | std::views::transform(&Victim::loss), 0.0, std::plus());
    if (loss >= least) continue;
    least = loss;
    best = std::move(found);
  }
  return best;
}

}  // namespace

std::optional<Preemption> find_preemption(Ledger& ledger, const Packer& packer,
                                          const Attempt& attempt, const Victims& victims) {
  for (int round = 0; round < kVictimRounds; ++round) {
    if (!victims.has_round[round]) continue;
    auto found = attempt.needs_one_node()
                     ? search_each_node(ledger, packer, attempt, victims, round)
                     : VictimSearch(ledger, packer, attempt, victims, round).run();
    if (found) return found;
  }
  return std::nullopt;
}

bool trades_away_guarantee(Ledger& ledger, const Attempt& attempt, const Preemption& preemption) {
  Trial trial(ledger);
  for (const Victim& victim : preemption.victims) {
    for (const Entry* entry : running_in(*victim.job)) {
      trial.give(entry->pod.tenant, entry->placement);
    }
  }
  const auto is_guaranteed = [&](const Victim& victim) {
    return victim.cause == Cause::kPriority && guarantor(ledger, victim.job->in(State::kRunning));
  };
  if (std::ranges::none_of(preemption.victims, is_guaranteed)) return false;
  // Online work has the first claim on the guarantee.
  const bool is_online = attempt.job->first().rank == Class::kOnline;
  Usage use = is_online ? ledger.online_use() : ledger.planned_use();
  return !std::ranges::all_of(preemption.placements, [&](const Placement& placement) {
    const bool covered =
        use.covers(attempt.tenant(), ledger.model_of(placement), placement.charge());
    use.add(attempt.tenant(), ledger.model_of(placement), placement.charge());
    return covered;
  });
}

}  // namespace rateio::cluster
