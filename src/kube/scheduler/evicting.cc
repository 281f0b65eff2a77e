#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "kube/scheduler/planner.h"

namespace rateio::kube {
namespace {

// Another tenant's pods are not named.
std::string eviction_message(cluster::Cause cause, const TrackedPod& winner,
                             std::string_view tenant) {
  switch (cause) {
    case cluster::Cause::kReclaim:
      return fmt::format("was on borrowed cards, which tenant {} needs within its guarantee",
                         printable(tenant));
    case cluster::Cause::kClass:
      return fmt::format("was on borrowed cards, which tenant {} needs for work of a higher class",
                         printable(tenant));
    case cluster::Cause::kPriority:
      break;
  }
  return fmt::format("made way for {}, which has a higher class or priority",
                     printable(winner.object.id.text()));
}

}  // namespace

void Planner::oust(std::span<const Ousted> ousted, Time now) {
  const Book& book = *mirror_.book();
  std::map<PodKey, Eviction> evictions;
  for (const Ousted& each : ousted) {
    TrackedPod& pod = *mirror_.find(each.pod);
    if (pod.stage == Stage::kReserved) release(pod, "another pod comes first", now);
    if (!pod.has_place()) continue;
    const TrackedPod& winner = *mirror_.find(each.in_favour_of);
    const TenantId tenant =
        book.roster().tenant_of(winner.object.id.space).value_or(book.roster().stray());
    const std::string message =
        eviction_message(each.cause, winner, book.ledger().tenants().spec(tenant).name);
    order_eviction(pod, to_string(each.cause), {.reason = "Preempted", .message = message},
                   evictions[winner.key], now);
  }
  for (auto& [winner, eviction] : evictions) orders_.emplace_back(std::move(eviction));
}

void Planner::order_eviction(TrackedPod& pod, std::string_view cause, Eviction::Victim victim,
                             Eviction& eviction, Time now) {
  victim.pod = pod.object.id;
  victim.labels = pod.object.labels;
  victim.is_healthy = pod.object.is_ready && !pod.object.is_terminating;
  const auto longest = floor<std::chrono::seconds>(rules_.max_grace);
  if (pod.object.grace > longest) victim.grace = longest;
  eviction.victims.push_back(std::move(victim));
  const Book& book = *mirror_.book();
  const TenantId tenant =
      book.roster().tenant_of(pod.object.id.space).value_or(book.roster().stray());
  evicting_[pod.object.id.uid] = {book.ledger().tenants().spec(tenant).name, std::string(cause)};
  pod.is_being_evicted = true;
  mirror_.note_progress(pod, now);
}

void Planner::evicted(const std::string& uid, const Outcome& outcome, Time now) {
  const auto account = evicting_.extract(uid);
  if (account && outcome.kind == Outcome::Kind::kDone) ++evictions_[account.mapped()];
  TrackedPod* pod = mirror_.find(uid);
  if (!pod || !pod->is_being_evicted || outcome.kind == Outcome::Kind::kDone) return;
  if (outcome.kind == Outcome::Kind::kGone) {
    remove_pod(uid, now);
    return;
  }
  // It counts as just started, so that others are looked at before it is tried again.
  if (outcome.kind != Outcome::Kind::kUntried) {
    pod->started = now;
    orders_.emplace_back(
        Note{pod->object.id, false, "Spared", "was not evicted: " + printable(outcome.message)});
  }
  pod->is_being_evicted = false;
  mirror_.rebook(*pod, now);
}

void Planner::review_gangs(Time now) {
  std::map<std::string, Time> split;
  std::vector<std::pair<std::string, std::vector<TrackedPod*>>> overdue;
  for (const auto& [name, keys] : mirror_.gangs()) {
    const std::vector<TrackedPod*> members = mirror_.gang_of(*mirror_.find(*keys.begin()));
    const auto bound = std::ranges::count(members, Stage::kBound, &TrackedPod::stage);
    const size_t size = members.front()->object.request.gang_size;
    const bool has_begun =
        bound > 0 || (members.size() < size &&
                      members.size() + finishers_.beside(members.front()->object) >= size);
    if (!has_begun || std::cmp_greater_equal(bound, std::min(size, members.size()))) continue;
    const auto known = split_gangs_.find(name);
    const Time since = known == split_gangs_.end() ? now : known->second;
    if (now - since < rules_.bind_timeout || !mirror_.book() ||
        !std::ranges::contains(members, Stage::kWaiting, &TrackedPod::stage)) {
      split[name] = since;
    } else {
      overdue.emplace_back(name, members);
    }
  }
  split_gangs_ = std::move(split);
  for (const auto& [name, members] : overdue) mend_gang(name, members, now);
}

void Planner::mend_gang(const std::string& name, std::span<TrackedPod* const> members, Time now) {
  const uint32_t size = members.front()->object.request.gang_size;
  Eviction eviction;
  for (TrackedPod* pod : members) {
    const cluster::Entry* entry = mirror_.book()->entry(pod->key);
    // Room has been made for it.
    if (entry && entry->state == cluster::State::kPromised) return;
  }
  for (TrackedPod* pod : members) {
    if (members.size() < size && pod->stage == Stage::kWaiting) {
      // The missing pods have done their work, and this one is being tried again.
      pod->is_straggler = true;
      mirror_.rebook(*pod, now);
    } else if (members.size() >= size && pod->stage == Stage::kBound) {
      const std::string message =
          fmt::format("is in gang {}, whose other pods found no room within {}", printable(name),
                      to_string(rules_.bind_timeout));
      order_eviction(*pod, "gang", {.reason = "GangIncomplete", .message = message}, eviction, now);
    }
  }
  if (!eviction.victims.empty()) orders_.emplace_back(std::move(eviction));
}

}  // namespace rateio::kube
