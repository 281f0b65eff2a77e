#include "cluster/holds.h"

#include <algorithm>
#include <tuple>

namespace rateio::cluster {
namespace {

// A borrower begins no hold once one node in so many is kept for jobs that are ahead of it.
constexpr size_t kNodesPerHeld = 4;
// A hold then pauses, so that it does not keep cards idle for as long as such jobs come.
constexpr int kMostSetbacks = 3;
constexpr Duration kShortestTerm = std::chrono::minutes(1);

bool is_behind(const Attempt& attempt, const Hold& hold) {
  const bool same_tenant = attempt.tenant() == hold.job->first().tenant;
  const auto order = [&](const Job& job, Standing standing) {
    const auto [rank, priority] = precedence_of(job.first());
    return std::tuple(standing, rank, same_tenant ? priority : 0, job.since, job.id);
  };
  return attempt.job != hold.job &&
         order(*attempt.job, attempt.standing()) > order(*hold.job, hold.standing);
}

// Finds the nodes that are expected to have room for a job the soonest.
class Drain {
 public:
  Drain(Ledger& ledger, const Attempt& attempt, Time now, std::optional<Duration> min_run)
      : ledger_(ledger),
        attempt_(attempt),
        rights_(ledger, attempt),
        now_(now),
        min_run_(min_run),
        trial_(ledger) {}

  // Puts into `hold` the limit that stops the job, or else nodes. False, with no nodes, if waiting
  // for others to end would not help.
  bool fill(const Packer& packer, std::optional<Limit> limit, Hold& hold) {
    const Usage& staying = limit ? ledger_.online_use() : ledger_.planned_use();
    bool helps = find_nodes(packer, staying, hold);
    // The node that the first of some containers took was too small for the rest.
    while (!helps && attempt_.needs_one_node() && !hold.nodes.empty()) {
      small_types_.insert(ledger_.plan().node(hold.nodes.front()).type);
      trial_.undo_to(0);
      gone_.clear();
      hold.nodes.clear();
      helps = find_nodes(packer, staying, hold);
    }
    helps = helps && (limit || !gone_.empty());
    if (limit) hold.limit = limit;
    if (limit || !helps) hold.nodes.clear();
    hold.awaited = gone_;
    std::ranges::sort(hold.nodes);
    hold.nodes.erase(std::ranges::unique(hold.nodes).begin(), hold.nodes.end());
    return helps;
  }

 private:
  bool find_nodes(const Packer& packer, const Usage& staying, Hold& hold) {
    const auto is_allowed = [&](uint16_t model, Amount charge) {
      return !staying.limit_against(attempt_.tenant(), model, charge);
    };
    hold.ready = now_;
    for (const Entry* entry : attempt_.pods) {
      const Shape shape = narrowed(attempt_.wish(ledger_, *entry), ledger_.plan(), is_allowed);
      std::optional<Opening> best;
      for (const NodeId node : ledger_.plan().ids()) {
        if (!attempt_.may_use(*entry, node) || !suits_containers(node, hold)) continue;
        if (auto opening = open(node, shape, best ? best->at : kNever)) best = std::move(opening);
      }
      if (!best) return false;
      for (const Going& going : best->going) {
        // Only the room: the tenants' use stays as it is.
        const Placement& placement = going.entry->placement;
        trial_.give(going.entry->pod.tenant, placement);
        trial_.charge(going.entry->pod.tenant, ledger_.model_of(placement), placement.charge());
        gone_.insert(going.entry->pod.id);
        hold.ready = hold.ready && going.is_sure ? std::optional(std::max(*hold.ready, going.at))
                                                 : std::nullopt;
      }
      trial_.take(attempt_.tenant(), *place(ledger_.plan(), packer, shape, {{&best->node, 1}}));
      hold.nodes.push_back(best->node);
    }
    return true;
  }

  bool suits_containers(NodeId node, const Hold& hold) const {
    if (!attempt_.needs_one_node()) return true;
    return hold.nodes.empty() ? !small_types_.contains(ledger_.plan().node(node).type)
                              : node == hold.nodes.front();
  }

  struct Going {
    const Entry* entry;
    Time at;
    bool is_sure;
  };

  struct Opening {
    NodeId node;
    Time at;
    std::vector<Going> going;
  };

  Going going_of(const Entry& entry) const {
    const Time started = entry.state == State::kRunning ? entry.started : now_;
    // With nothing else to go by, a pod is expected to run for as long again.
    Going going{&entry, now_ + (now_ - started), false};
    if (entry.pod.run_limit) going = {&entry, started + *entry.pod.run_limit, true};
    if (min_run_ && started + *min_run_ > now_ && rights_.over(*entry.job)) {
      going.at = going.is_sure ? std::min(going.at, started + *min_run_) : started + *min_run_;
    }
    return going;
  }

  std::optional<Opening> open(NodeId id, const Shape& shape, Time before) {
    const Fleet& fleet = ledger_.plan();
    if (fleet.node(id).cards.size() < shape.cards || before <= now_) return std::nullopt;
    if (fits_node(fleet, fleet.node(id), shape)) return Opening{id, now_};
    going_.clear();
    for (const Entry* entry : ledger_.on(id)) {
      if (entry->job == attempt_.job || gone_.contains(entry->pod.id)) continue;
      if (const Going going = going_of(*entry); going.at < before) going_.push_back(going);
    }
    if (going_.empty()) return std::nullopt;
    std::ranges::sort(going_, {}, [](const Going& g) { return std::pair(g.at, g.entry->pod.id); });
    node_ = fleet.node(id);
    for (auto going = going_.begin(); going != going_.end(); ++going) {
      fleet.give(node_, going->entry->placement);
      if (fits_node(fleet, node_, shape))
        return Opening{id, going->at, {going_.begin(), going + 1}};
    }
    return std::nullopt;
  }

  Ledger& ledger_;
  const Attempt& attempt_;
  Rights rights_;
  Time now_;
  std::optional<Duration> min_run_;
  Trial trial_;
  std::set<PodId> gone_;
  std::set<uint32_t> small_types_;
  std::vector<Going> going_;
  Node node_;
};

// A limit that stops the job now, and that would not beside only the online work, which is taken to
// stay. The outer optional is empty where no limit stops it.
std::optional<std::optional<Limit>> limit_to_keep(const Ledger& ledger, const Attempt& attempt) {
  const Fleet& fleet = ledger.plan();
  std::optional<std::optional<Limit>> found;
  for (size_t kind = 0; kind < fleet.kinds().size(); ++kind) {
    const std::optional<Amount> charge = attempt.charge_on(kind);
    if (!charge) continue;
    const uint16_t model = fleet.kinds()[kind].model;
    const auto limit = ledger.planned_use().limit_against(attempt.tenant(), model, *charge);
    if (!limit) return std::nullopt;
    if (!found) found.emplace();
    if (!ledger.online_use().limit_against(attempt.tenant(), model, *charge)) found = limit;
  }
  return found;
}

// Whether the tenant's present hold stays in place of one for the attempt.
bool yields_to(const Attempt& attempt, const Hold& own) {
  return own.job == attempt.job ? attempt.is_fallback && !own.is_fallback : is_behind(attempt, own);
}

bool is_draining(Ledger& ledger, const Hold& hold) {
  return !hold.nodes.empty() && std::ranges::any_of(hold.awaited, [&](PodId id) {
    const Entry* entry = ledger.find(id);
    return entry && (entry->state == State::kRunning || entry->state == State::kPromised);
  });
}

// For a hold whose job has just failed again.
int setbacks_of(Ledger& ledger, const Hold& hold) {
  return hold.setbacks + (hold.nodes.empty() || is_draining(ledger, hold) ? 0 : 1);
}

}  // namespace

bool Holds::bars_nodes(const Hold& hold, const Attempt& attempt, Time now) {
  const auto ends_in_time = [&](const Entry* entry) {
    return hold.ready && entry->pod.run_limit && now + *entry->pod.run_limit <= *hold.ready;
  };
  return !hold.nodes.empty() && is_behind(attempt, hold) &&
         !std::ranges::all_of(attempt.pods, ends_in_time);
}

bool Holds::bars_limit(const Hold& hold, const Attempt& attempt, const Tenants& tenants) {
  return hold.limit && tenants.is_in(attempt.tenant(), hold.limit->tenant) &&
         is_behind(attempt, hold);
}

Barred Holds::against(const Attempt& attempt, const Tenants& tenants, Time now) const {
  Barred barred;
  for (const auto& [tenant, hold] : holds_) {
    if (bars_nodes(hold, attempt, now)) {
      barred.nodes.insert(barred.nodes.end(), hold.nodes.begin(), hold.nodes.end());
    }
    if (bars_limit(hold, attempt, tenants)) barred.limits.push_back(*hold.limit);
  }
  std::ranges::sort(barred.nodes);
  return barred;
}

std::vector<NodeId> Holds::kept_for_others(const Job& job) const {
  std::vector<NodeId> nodes;
  for (const auto& [tenant, hold] : holds_) {
    if (hold.job != &job) nodes.insert(nodes.end(), hold.nodes.begin(), hold.nodes.end());
  }
  std::ranges::sort(nodes);
  return nodes;
}

bool Holds::keep_for(Ledger& ledger, const Packer& packer, const Attempt& attempt, Time now,
                     Duration first_term, std::optional<Duration> min_run) {
  const Job& job = *attempt.job;
  const auto own = holds_.find(attempt.tenant());
  Hold* old = own == holds_.end() ? nullptr : &own->second;
  const bool is_own = old && old->job == &job;
  if (old && yields_to(attempt, *old)) return false;
  const bool renews = is_own && old->is_fallback == attempt.is_fallback;
  const std::pair key(job.id, attempt.under.has_value());
  if (const auto later = hopeless_.find(key);
      !renews && later != hopeless_.end() && now < later->second) {
    return false;
  }

  const auto stopped = limit_to_keep(ledger, attempt);
  first_term = std::max(first_term, kShortestTerm);
  Duration& term = terms_.try_emplace(job.id, first_term).first->second;
  Hold hold{.job = &job, .standing = attempt.standing(), .is_fallback = attempt.is_fallback};
  hold.setbacks = renews ? setbacks_of(ledger, *old) : 0;
  if (hold.setbacks == kMostSetbacks) {
    hopeless_[key] = now + first_term;
    holds_.erase(own);
    return true;
  }
  if (renews && now >= old->until) {
    term = std::min(2 * term, kLongestDuration);
  } else if (renews && (is_draining(ledger, *old) || (stopped && *stopped))) {
    return stopped && std::exchange(old->limit, *stopped) != *stopped;
  } else if (renews && !stopped) {
    // It is under its limit, and lacks a place.
    hold.limit = old->limit;
    hold.until = old->until;
  }
  if ((stopped ? stopped->has_value() : may_keep_nodes(ledger, attempt)) &&
      !Drain(ledger, attempt, now, min_run).fill(packer, stopped.value_or(std::nullopt), hold)) {
    hopeless_[key] = now + first_term;
    hold.limit.reset();
  }
  if (!renews || now >= old->until || !hold.nodes.empty()) hold.until = now + term;
  if (!hold.limit && hold.nodes.empty()) {
    if (renews) holds_.erase(own);
    return renews;
  }
  const bool changes = !is_own || old->nodes != hold.nodes || old->until != hold.until;
  holds_[attempt.tenant()] = std::move(hold);
  return changes;
}

// Holds of later jobs do not count, or a stream of those could deny an earlier one its own.
bool Holds::may_keep_nodes(const Ledger& ledger, const Attempt& attempt) const {
  if (attempt.under) return true;
  size_t held = 0;
  for (const auto& [tenant, hold] : holds_) {
    if (is_behind(attempt, hold)) held += hold.nodes.size();
  }
  return held * kNodesPerHeld < ledger.plan().nodes().size();
}

void Holds::drop(const Job& job) {
  for (const bool within : {false, true}) hopeless_.erase({job.id, within});
  terms_.erase(job.id);
  const auto own = holds_.find(job.first().tenant);
  if (own != holds_.end() && own->second.job == &job) holds_.erase(own);
}

void Holds::review(Ledger& ledger) {
  for (auto& [tenant, hold] : holds_) {
    Attempt attempt{hold.job, hold.job->in(State::kWaiting)};
    attempt.under = guarantor(ledger, attempt.pods);
    if (hold.is_fallback) attempt.fall_back();
    hold.is_fallback = attempt.is_fallback;
    hold.standing = attempt.standing();
  }
}

}  // namespace rateio::cluster
