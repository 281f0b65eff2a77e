#include "cluster/reasons.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/nearest_fit.h"
#include "cluster/phrases.h"
#include "cluster/preemption.h"

namespace rateio::cluster {
namespace {

std::string tenant_name(const Ledger& ledger, TenantId id) {
  return printable(ledger.tenants().spec(id).name);
}

std::string limit_text(const Ledger& ledger, const Limit& limit) {
  const std::string model = limit.model ? ledger.plan().models()[*limit.model] : "";
  return fmt::format("tenant {} is at {} of its limit of {}", tenant_name(ledger, limit.tenant),
                     to_string(ledger.planned_use().used(limit.tenant, limit.model)),
                     cards_text(*ledger.tenants().limit(limit.tenant, limit.model), model));
}

// Against its guarantee, which tells whether it may reclaim, or else its limit.
std::string standing_text(const Ledger& ledger, TenantId tenant) {
  Amount quota = ledger.tenants().whole_guarantee(tenant);
  if (quota == Amount()) quota = ledger.tenants().limit(tenant, std::nullopt).value_or(quota);
  if (quota == Amount()) return "";
  return fmt::format("; tenant {} is at {} of {}", tenant_name(ledger, tenant),
                     to_string(ledger.planned_use().used(tenant)), cards_text(quota));
}

// No more such pods than this fit an empty cluster.
size_t most_at_once(const Fleet& fleet, const Entry& entry) {
  const Shape& shape = entry.shape;
  size_t total = 0;
  for (const NodeId id : fleet.ids()) {
    if (!entry.pod.may_use(id)) continue;
    size_t seats = 0;
    for (const Card& card : fleet.node(id).cards) {
      int64_t most = 0;
      for (const Way& way : shape.ways) {
        const auto& cut = shape.cards > 0 ? way.cuts[card.kind] : std::nullopt;
        if (cut) most = std::max(most, kOneCard.millionths / cut->charge.millionths);
      }
      seats += most;
    }
    const auto times = [](size_t has, size_t needs) {
      return needs > 0 ? has / needs : kLargestGang;
    };
    total += std::min({times(seats, shape.cards), times(fleet.spec(id).cpu_milli, shape.cpu_milli),
                       times(fleet.spec(id).host_mib, shape.host_mib)});
  }
  return total;
}

// Why a job that lacks room has evicted nobody, where one might expect it to.
std::string eviction_text(Ledger& ledger, const Packer& packer, const Holds& holds, const Job& job,
                          Duration min_run, Time now) {
  Attempt attempt{&job, job.in(State::kWaiting)};
  attempt.under = guarantor(ledger, attempt.pods);
  attempt.barred = holds.against(attempt, ledger.tenants(), now);
  const auto found =
      find_preemption(ledger, packer, attempt, VictimFinder(ledger, now, {}).of(attempt));
  if (!found) return attempt.under ? "; evicting borrowed work would not make room" : "";
  const bool is_early = std::ranges::any_of(found->victims, [&](const Victim& victim) {
    return std::ranges::any_of(victim.job->members,
                               [&](const Entry* pod) { return pod->started + min_run > now; });
  });
  return is_early ? "; the pods that it could evict may first run for " + span_text(min_run) : "";
}

class Inquiry {
 public:
  Inquiry(Ledger& ledger, const Packer& packer, const Holds& holds, const IsolationPolicy& policy,
          const Job& job, Time now)
      : ledger_(ledger), packer_(packer), holds_(holds), policy_(policy), now_(now) {
    attempt_ = {&job, job.in(State::kWaiting)};
  }

  Reason run() {
    attempt_.under = guarantor(ledger_, attempt_.pods);
    if (attempt_.under && fits()) return turn();
    attempt_.fall_back();
    if (fits()) return turn();
    const std::string standing = standing_text(ledger_, attempt_.tenant());
    if (std::optional<Reason> reason = over_limit()) return *reason;
    if (attempt_.needs_one_node()) return no_one_node(standing);
    Trial trial(ledger_);
    std::vector<NodeId> gang = nodes_of(*attempt_.job);
    for (size_t fitted = 0; fitted < attempt_.pods.size(); ++fitted) {
      const Entry& entry = *attempt_.pods[fitted];
      const Scope scope{ledger_.plan().ids(),
                        [&](NodeId id) { return attempt_.may_use(entry, id); }};
      const Shape shape = attempt_.allowance(ledger_, entry);
      if (const auto found = place_member(ledger_, packer_, shape, scope, gang)) {
        trial.take(attempt_.tenant(), *found);
        gang.push_back(found->node);
        continue;
      }
      if (std::optional<Reason> reason = too_many(entry)) return *reason;
      Reason reason = obstacle(entry);
      if (attempt_.pods.size() > 1) {
        reason.text =
            fmt::format("is in gang {}, with room for {} of {} pods; the next {}",
                        printable(entry.pod.gang), fitted, attempt_.pods.size(), reason.text);
      }
      if (reason.blocker != Blocker::kLimit && reason.blocker != Blocker::kImpossible) {
        reason.text += standing;
      }
      return reason;
    }
    return turn();
  }

 private:
  static Reason turn() { return {Blocker::kNothing, "fits, and waits for its turn"}; }

  bool fits() {
    attempt_.barred = holds_.against(attempt_, ledger_.tenants(), now_);
    return !place_job(ledger_, packer_, attempt_).empty();
  }

  Reason no_one_node(const std::string& standing) const {
    for (const Entry* entry : attempt_.pods) {
      const Scope scope{ledger_.plan().ids(),
                        [&](NodeId id) { return attempt_.may_use(*entry, id); }};
      if (place(ledger_.plan(), packer_, attempt_.allowance(ledger_, *entry), scope)) continue;
      const Reason reason = obstacle(*entry);
      return {reason.blocker, "has a container that " + reason.text};
    }
    return {Blocker::kCards, fmt::format("has {} containers with cards, and no one node has room "
                                         "for them all{}",
                                         attempt_.pods.size(), standing)};
  }

  // Where limits stop the job on every kind of card, there is no need to look for room.
  std::optional<Reason> over_limit() const {
    const Fleet& fleet = ledger_.plan();
    std::optional<std::pair<Amount, Limit>> least;
    for (size_t kind = 0; kind < fleet.kinds().size(); ++kind) {
      const std::optional<Amount> charge = attempt_.charge_on(kind);
      if (!charge) continue;
      const auto limit = ledger_.planned_use().limit_against(attempt_.tenant(),
                                                             fleet.kinds()[kind].model, *charge);
      if (!limit) return std::nullopt;
      if (!least || *charge < least->first) least = {*charge, *limit};
    }
    if (!least) return std::nullopt;
    const bool is_gang = attempt_.pods.size() > 1 && !attempt_.needs_one_node();
    return Reason{Blocker::kLimit,
                  fmt::format("needs {}{}; {}", cards_text(least->first),
                              is_gang ? " with its gang" : "", limit_text(ledger_, least->second))};
  }

  std::optional<Reason> too_many(const Entry& entry) const {
    const size_t alike = std::ranges::count_if(attempt_.job->members, [&](const Entry* other) {
      return other->pod.ask == entry.pod.ask && other->pod.nodes == entry.pod.nodes;
    });
    const size_t most = alike > 1 ? most_at_once(ledger_.plan(), entry) : alike;
    // Where not even one fits, the nearest fit says more.
    if (most == 0 || most >= alike) return std::nullopt;
    return Reason{
        Blocker::kImpossible,
        fmt::format(
            "is in gang {} with {} such pods; even empty, the nodes have room for no more than {}",
            printable(entry.pod.gang), alike, most)};
  }

  Reason obstacle(const Entry& entry) const {
    const Fleet& fleet = ledger_.plan();
    const Scope scope{fleet.ids(), [&](NodeId id) { return entry.pod.may_use(id); }};
    if (const auto found = place(fleet, packer_, free_allowance(entry), scope)) {
      if (std::optional<Reason> reason = kept(*found)) return *reason;
    }
    if (const auto found = place(fleet, packer_, entry.shape, scope)) {
      const auto limit = ledger_.planned_use().limit_against(
          attempt_.tenant(), ledger_.model_of(*found), found->charge());
      if (limit) {
        return {Blocker::kLimit,
                fmt::format("needs {}, and fits on {}, but {}", cards_text(found->charge()),
                            printable(fleet.spec(found->node).name), limit_text(ledger_, *limit))};
      }
    }
    return nearest_fit(fleet, entry.pod, entry.shape,
                       isolations_of(entry.pod.ask, entry.pod.rank, policy_));
  }

  // What its limits allow, with nothing kept for others.
  Shape free_allowance(const Entry& entry) const {
    return Attempt{attempt_.job}.allowance(ledger_, entry);
  }

  std::optional<Reason> kept(const Placement& placement) const {
    for (const auto& [tenant, hold] : holds_.all()) {
      // Another tenant's pods are not named.
      const std::string whose = fmt::format("{}, which has waited for {}",
                                            tenant == attempt_.tenant()
                                                ? "pod " + printable(hold.job->first().name)
                                                : "a job of tenant " + tenant_name(ledger_, tenant),
                                            span_text(now_ - hold.job->since));
      if (Holds::bars_nodes(hold, attempt_, now_) &&
          std::ranges::contains(hold.nodes, placement.node)) {
        return Reason{Blocker::kHold,
                      fmt::format("fits on {}, but that is being kept for {}",
                                  printable(ledger_.plan().spec(placement.node).name), whose)};
      }
      const uint16_t model = ledger_.model_of(placement);
      if (Holds::bars_limit(hold, attempt_, ledger_.tenants()) && !placement.seats.empty() &&
          hold.limit->model.value_or(model) == model) {
        return Reason{Blocker::kHold, fmt::format("fits, but {}, and the rest is being kept for {}",
                                                  limit_text(ledger_, *hold.limit), whose)};
      }
    }
    return std::nullopt;
  }

  Ledger& ledger_;
  const Packer& packer_;
  const Holds& holds_;
  const IsolationPolicy& policy_;
  Time now_;
  Attempt attempt_;
};

}  // namespace

std::string_view to_string(Blocker blocker) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"nothing", "leaving-pods", "gang", "impossible", "limit",
                                       "hold", "cards", "cpu", "host-memory"});
  return kNames[index_of(blocker)];
}

Reason explain(Ledger& ledger, const Packer& packer, const Holds& holds,
               const IsolationPolicy& policy, std::optional<Duration> min_run, const Entry& entry,
               Time now) {
  if (entry.state != State::kWaiting) {
    const std::string node = printable(ledger.plan().spec(entry.placement.node).name);
    if (entry.state != State::kPromised) return {Blocker::kNothing, "is on " + node};
    return {Blocker::kLeavingPods,
            fmt::format("has a place on {}, and waits for {} to end", node,
                        count_text(ledger.leaving_before(*entry.job), "evicted pod"))};
  }
  const Job& job = *entry.job;
  if (job.members.size() < entry.pod.gang_size) {
    return {Blocker::kGang,
            fmt::format("is in gang {}, which has {} of its {} pods", printable(entry.pod.gang),
                        job.members.size(), entry.pod.gang_size)};
  }
  Reason reason = Inquiry(ledger, packer, holds, policy, job, now).run();
  if (min_run && reason.blocker >= Blocker::kCards) {
    reason.text += eviction_text(ledger, packer, holds, job, *min_run, now);
  }
  return reason;
}

}  // namespace rateio::cluster
