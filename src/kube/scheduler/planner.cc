#include "kube/scheduler/planner.h"

#include <algorithm>

namespace rateio::kube {
namespace {

constexpr Duration kReviewEvery = std::chrono::milliseconds(250);
constexpr Duration kPromisePatience = std::chrono::seconds(5);

template <typename T>
std::vector<std::string> missing_from(const std::map<std::string, T>& known, const Keys& listed) {
  std::vector<std::string> missing;
  for (const auto& [name, each] : known) {
    if (!listed.contains(name)) missing.push_back(name);
  }
  return missing;
}

}  // namespace

void Planner::put_node(NodeObject node) {
  instances_.doubt(node.name);
  // It may bring the instances that a pod waits for.
  if (node.inventory) {
    for (const Instance& instance : node.inventory->instances) {
      if (const TrackedPod* pod = mirror_.find(instance.pod)) stirred_.insert(pod->key);
    }
  }
  mirror_.put_node(std::move(node));
}

void Planner::keep_nodes(const Keys& names) {
  for (const std::string& name : missing_from(mirror_.nodes(), names)) remove_node(name);
}

void Planner::remove_tenant(const std::string& name) {
  mirror_.remove_tenant(name);
  reporter_.forget_status(name);
}

void Planner::keep_tenants(const Keys& names) {
  for (const std::string& name : missing_from(mirror_.tenants(), names)) remove_tenant(name);
}

void Planner::keep_pods(const Keys& uids, Time now) {
  for (const std::string& uid : mirror_.uids()) {
    if (!uids.contains(uid)) remove_pod(uid, now);
  }
}

void Planner::put_pod(PodObject pod, Time now) {
  if (pod.is_finished) {
    remove_pod(pod.id.uid, now);
    return;
  }
  if (!pod.is_ours) {
    mirror_.put_stranger(pod);
    return;
  }
  TrackedPod* known = mirror_.find(pod.id.uid);
  // Its own time has only whole seconds, which would lose the order of a burst.
  const Time since = is_synced_ ? now : std::min(now, Time(pod.created));
  TrackedPod& tracked = known ? *known : mirror_.add(pod, since);
  // Its gang is an index, and an admission policy keeps the request as it was made.
  if (known && pod.request.gang != known->object.request.gang) {
    pod.request = known->object.request;
  }
  const PodObject before = std::exchange(tracked.object, std::move(pod));
  const PodObject& after = tracked.object;
  tracked.version = later_version(tracked.version, after.version);
  tracked.is_ungated = tracked.is_ungated || !after.has_our_gate;

  if (tracked.stage != Stage::kBound && !after.node.empty()) {
    const Time started = std::min(now, after.scheduled ? Time(*after.scheduled) : now);
    settle_at(tracked, {after.node, after.cards}, started, now);
  } else if (tracked.stage < Stage::kBinding) {
    update_unbound(tracked, before, now);
  } else if (before.host != after.host) {
    mirror_.rebook(tracked, now);
  } else if (before.is_terminating != after.is_terminating || before.labels != after.labels) {
    mirror_.note_progress(tracked, now);
  }
  if (after.is_terminating && !before.is_terminating) reopen_gang(tracked.gang(), now);
}

void Planner::update_unbound(TrackedPod& pod, const PodObject& before, Time now) {
  const PodObject& after = pod.object;
  const bool is_aside = after.is_terminating || after.has_other_gates;
  const bool has_changed = before.request != after.request || before.malformed != after.malformed ||
                           before.constraints != after.constraints;
  const bool has_news = pod.stage == Stage::kAside || after.unschedulable != before.unschedulable;
  if (pod.stage == Stage::kReserved && (is_aside || has_changed)) {
    release(pod, "a pod of its gang has changed or gone", now);
  }
  if (is_aside != (pod.stage == Stage::kAside) || has_changed) {
    pod.stage = is_aside ? Stage::kAside : Stage::kWaiting;
    mirror_.rebook(pod, now);
  }
  if (has_news && !is_aside) heed_refusal(pod, now);
}

void Planner::settle_at(TrackedPod& pod, Place place, Time started, Time now) {
  const bool is_as_planned =
      pod.has_place() && place.node == pod.place.node && place.cards == pod.place.cards;
  if (is_as_planned && pod.stage == Stage::kBinding) {
    ++bindings_;
    const auto is_advisory = [](const ContainerCards& cards) {
      return cards.grants[0].is_advisory();
    };
    if (std::ranges::any_of(place.cards, is_advisory)) {
      orders_.emplace_back(Note{pod.object.id, true, "AdvisoryLimit",
                                "is time-sliced, so the card does not enforce its limits; it is "
                                "evicted if it stays above its memory"});
    }
  }
  answer(pod, is_as_planned ? "" : "it has been bound already");
  pod.stage = Stage::kBound;
  pod.unsure_until.reset();
  unfenced_.erase(pod.key);
  if (is_as_planned) {
    mirror_.note_progress(pod, now);
    return;
  }
  instances_.remove(pod);
  pod.place = std::move(place);
  pod.started = started;
  instances_.add(pod);
  mirror_.rebook(pod, now);
}

void Planner::remove_pod(const std::string& uid, Time now) {
  TrackedPod* pod = mirror_.find(uid);
  if (!pod) {
    mirror_.remove_stranger(uid);
    return;
  }
  if (pod->stage == Stage::kReserved) release(*pod, "a pod of its gang has gone", now);
  answer(*pod, "it has been deleted");
  instances_.remove(*pod);
  unfenced_.erase(pod->key);
  has_room_opened_ = has_room_opened_ || pod->has_place();
  const std::string gang = pod->gang();
  mirror_.erase(*pod, now);
  reopen_gang(gang, now);
}

// One that was too many for the gang may take the place of one that has gone.
void Planner::reopen_gang(const std::string& gang, Time now) {
  const auto found = mirror_.gangs().find(gang);
  if (found == mirror_.gangs().end()) return;
  for (const PodKey key : std::set(found->second)) {
    TrackedPod& pod = *mirror_.find(key);
    if (pod.stage == Stage::kWaiting && !pod.refusal.empty()) mirror_.rebook(pod, now);
  }
}

void Planner::synced(Time now, bool fences) {
  is_synced_ = true;
  if (!fences) return;
  for (const PodKey key : mirror_.pending()) {
    TrackedPod& pod = *mirror_.find(key);
    if (!pod.is_ungated || pod.stage == Stage::kAside) continue;
    pod.unsure_until = now + kLongestCall;
    unfenced_.insert(key);
    stirred_.insert(key);
  }
}

void Planner::place_pods(Time now) {
  if (!mirror_.book()) {
    for (const PodKey key : mirror_.rebuild(now)) {
      TrackedPod& pod = *mirror_.find(key);
      if (pod.stage == Stage::kReserved) release(pod, "its node has changed", now);
    }
  }
  if (std::exchange(has_room_opened_, false)) reconsider_promises(now);
  while (mirror_.take_changed() || mirror_.book()->next_decision() <= now) {
    Decisions decisions = mirror_.book()->decide(now);
    for (Placed& placed : decisions.placed) {
      reserve(*mirror_.find(placed.pod), std::move(placed.place), now);
    }
    oust(decisions.ousted, now);
  }
}

// A pod may take very long to stop. Whoever waits for its place takes another that has come free.
void Planner::reconsider_promises(Time now) {
  for (const auto& [key, since] : promised_) {
    TrackedPod* pod = mirror_.find(key);
    if (pod && pod->stage == Stage::kWaiting && now - since >= kPromisePatience) {
      mirror_.rebook(*pod, now);
    }
  }
}

void Planner::review(Time now) {
  std::map<PodKey, Time> promised = std::exchange(promised_, {});
  for (const PodKey key : mirror_.pending()) {
    TrackedPod& pod = *mirror_.find(key);
    const cluster::Entry* entry = mirror_.book() ? mirror_.book()->entry(key) : nullptr;
    if (entry && entry->state == cluster::State::kPromised) {
      const auto known = promised.emplace(key, now).first;
      promised_.insert(*known);
      // Room may have come free before it lost patience.
      has_room_opened_ |= now - known->second < kPromisePatience + 2 * kReviewEvery;
    }
    if (pod.has_place() || pod.unsure_until) stirred_.insert(key);
    if (std::erase_if(pod.shunned, [&](const auto& node) { return node.second <= now; }) > 0 &&
        pod.stage == Stage::kWaiting) {
      mirror_.rebook(pod, now);
    }
  }
  if (is_ready()) review_gangs(now);
}

std::vector<Order> Planner::decide(Time now) {
  const bool reviews = now >= next_review_;
  if (reviews) next_review_ = now + kReviewEvery;
  if (reviews && is_synced_) review(now);
  // A step may give a place up, which another pod then gets.
  do {
    for (const PodKey key : std::exchange(stirred_, {})) {
      if (TrackedPod* pod = mirror_.find(key)) advance(*pod, now);
    }
    if (is_ready()) place_pods(now);
  } while (!stirred_.empty());
  if (is_ready()) instances_.write(mirror_, now, orders_);
  if (is_ready() && reviews) reporter_.report(mirror_, now, orders_);
  return std::exchange(orders_, {});
}

}  // namespace rateio::kube
