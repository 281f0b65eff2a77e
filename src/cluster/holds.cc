#include "cluster/holds.h"

#include <algorithm>
#include <tuple>

namespace rateio::cluster {
namespace {

// Borrowers together begin no hold once one node in so many is kept.
constexpr size_t kNodesPerHeld = 4;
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

  // Leaves `hold` with no nodes if the job would not fit even empty ones.
  void choose(const Packer& packer, Hold& hold) {
    hold.ready = now_;
    for (const Entry* entry : attempt_.pods) {
      const Shape shape = attempt_.allowance(ledger_, *entry);
      std::optional<Opening> best;
      for (const NodeId node : ledger_.plan().ids()) {
        if (!attempt_.may_use(*entry, node)) continue;
        if (auto opening = open(node, shape, best ? best->at : kNever)) best = std::move(opening);
      }
      if (!best) {
        hold.nodes.clear();
        return;
      }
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
  }

 private:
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

void Holds::keep_for(Ledger& ledger, const Packer& packer, const Attempt& attempt, Time now,
                     Duration first_term, std::optional<Duration> min_run) {
  const Job& job = *attempt.job;
  Hold hold{
      .job = &job, .standing = attempt.standing(), .term = std::max(first_term, kShortestTerm)};
  const auto own = holds_.find(attempt.tenant());
  if (own != holds_.end() && is_behind(attempt, own->second)) return;
  if (const auto later = hopeless_.find(job.id); later != hopeless_.end() && now < later->second) {
    return;
  }
  const auto stopped = limit_to_keep(ledger, attempt);
  if (own != holds_.end() && own->second.job == &job) {
    if (now >= own->second.until) {
      hold.term = std::min(2 * own->second.term, kLongestDuration);
      holds_.erase(own);
    } else if (stopped || !own->second.nodes.empty()) {
      if (stopped) own->second.limit = *stopped;
      return;
    } else {
      // It is under its limit by now, and lacks a place.
      hold = own->second;
    }
  }
  size_t held = 0;
  for (const auto& [tenant, other] : holds_) {
    held += tenant == attempt.tenant() ? 0 : other.nodes.size();
  }
  if (stopped) {
    hold.limit = *stopped;
  } else if (attempt.under || held * kNodesPerHeld < ledger.plan().nodes().size()) {
    Drain(ledger, attempt, now, min_run).choose(packer, hold);
    std::ranges::sort(hold.nodes);
    hold.nodes.erase(std::ranges::unique(hold.nodes).begin(), hold.nodes.end());
    if (hold.nodes.empty()) hopeless_[job.id] = now + hold.term;
  }
  hold.until = now + hold.term;
  if (hold.limit || !hold.nodes.empty()) holds_[attempt.tenant()] = std::move(hold);
}

void Holds::drop(const Job& job) {
  hopeless_.erase(job.id);
  const auto own = holds_.find(job.first().tenant);
  if (own != holds_.end() && own->second.job == &job) holds_.erase(own);
}

void Holds::review(Ledger& ledger) {
  for (auto& [tenant, hold] : holds_) {
    Attempt attempt{hold.job, hold.job->in(State::kWaiting)};
    attempt.under = guarantor(ledger, attempt.pods);
    hold.standing = attempt.standing();
  }
}

}  // namespace rateio::cluster
