#include "pool/stage.h"

#include <algorithm>

namespace rateio::pool {
namespace {

// Left free for each seated sequence when another comes, so that it is not put straight out again.
constexpr uint64_t kCellsToGrow = 16;
// Cells are taken from a tenant that has this many times the newcomer's, for their shares.
constexpr double kLopsided = 2;

struct Use {
  double seats = 0;
  double cells = 0;
};

// Who is seated, as a plan would leave it.
class Tally {
 public:
  Tally(std::vector<Sequence*> seated, const Stage::Rules& rules)
      : seated_(std::move(seated)), rules_(rules) {
    for (const Sequence* sequence : seated_) count(*sequence, +1);
  }

  Use all() const { return all_; }
  Use of(Class work_class) const { return by_class_[index_of(work_class)]; }
  // In its class, for its tenant's share, and with `more`.
  Use like(const Sequence& sequence, Use more = {}) const {
    const auto found = by_tenant_.find({sequence.next.tenant, sequence.next.work_class});
    const Use use = found != by_tenant_.end() ? found->second : Use{};
    const double share = rules_.share(sequence.next.tenant);
    return {(use.seats + more.seats) / share, (use.cells + more.cells) / share};
  }

  // Of those that pass: the lowest class, the tenant with the most, and its least pressing.
  Sequence* first_to_go(bool for_cells, const std::function<bool(const Sequence&)>& may_go) const {
    const auto rank = [&](const Sequence* sequence) {
      const Waiting& feed = sequence->next;
      const Use use = like(*sequence);
      return std::tuple(rules_.is_held_back(feed.tenant), feed.work_class,
                        for_cells ? use.cells : use.seats, feed.rank.priority, feed.sequence());
    };
    Sequence* first = nullptr;
    for (Sequence* each : seated_) {
      if (may_go(*each) && (first == nullptr || rank(each) > rank(first))) first = each;
    }
    return first;
  }

  void remove(Sequence* sequence) {
    std::erase(seated_, sequence);
    count(*sequence, -1);
  }

 private:
  void count(const Sequence& sequence, double sign) {
    const Waiting& feed = sequence.next;
    for (Use* use : {&all_, &by_class_[index_of(feed.work_class)],
                     &by_tenant_[{feed.tenant, feed.work_class}]}) {
      *use = {use->seats + sign, use->cells + sign * sequence.tokens};
    }
  }

  std::vector<Sequence*> seated_;
  const Stage::Rules& rules_;
  Use all_;
  ByClass<Use> by_class_{};
  std::map<std::pair<TenantId, Class>, Use> by_tenant_;
};

bool gives_way(const Sequence& seated, const Sequence& newcomer, bool for_cells, const Tally& tally,
               const Stage::Rules& rules) {
  const Waiting& own = newcomer.next;
  const Waiting& other = seated.next;
  if (rules.is_held_back(other.tenant)) return true;
  if (other.work_class != own.work_class) return other.work_class > own.work_class;
  if (other.tenant == own.tenant) return other.rank.priority > own.rank.priority;
  const Use after = tally.like(newcomer, {1, static_cast<double>(newcomer.tokens)});
  if (!for_cells) return tally.like(seated, {-1, 0}).seats >= after.seats;
  const bool has_had_its_turn = rules.now - seated.since >= rules.least_stay;
  return tally.like(seated, {0, -static_cast<double>(seated.tokens)}).cells >= after.cells ||
         (has_had_its_turn && tally.like(seated).cells > kLopsided * after.cells);
}

}  // namespace

uint64_t Stage::cells_used(std::optional<TenantId> tenant) const {
  uint64_t cells = 0;
  for (const Sequence* sequence : seated) {
    if (!tenant || sequence->next.tenant == tenant) cells += sequence->tokens;
  }
  return cells;
}

Tokens Stage::decodes(Class work_class) const {
  Tokens tokens;
  for (const Sequence* sequence : seated) {
    if (sequence->next.work_class == work_class) {
      tokens = tokens.with({.position = sequence->tokens}, 1);
    }
  }
  return tokens;
}

std::optional<std::vector<Sequence*>> Stage::make_way_for(const Sequence& newcomer,
                                                          const Rules& rules) const {
  Tally tally(seated, rules);
  const Class own = newcomer.next.work_class;
  std::vector<Sequence*> leavers;
  while (true) {
    const Use all = tally.all();
    const bool is_class_full = tally.of(own).seats >= rules.seats;
    const bool lacks_seat = is_class_full || all.seats >= capacity.seats;
    const bool lacks_cells =
        all.cells + all.seats * kCellsToGrow + newcomer.tokens > capacity.cells;
    if (!lacks_seat && !lacks_cells) return leavers;
    Sequence* leaver = tally.first_to_go(!lacks_seat, [&](const Sequence& other) {
      return (!is_class_full || other.next.work_class == own) &&
             gives_way(other, newcomer, !lacks_seat, tally, rules);
    });
    if (leaver == nullptr) return std::nullopt;
    tally.remove(leavers.emplace_back(leaver));
  }
}

Sequence* Stage::first_to_go(const Rules& rules, std::optional<TenantId> tenant) const {
  return Tally(seated, rules).first_to_go(true, [&](const Sequence& sequence) {
    return !tenant || sequence.next.tenant == tenant;
  });
}

}  // namespace rateio::pool
