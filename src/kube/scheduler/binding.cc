#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "kube/scheduler/planner.h"

namespace rateio::kube {
namespace {

using Proof = TrackedPod::Proof;

constexpr Duration kPatchRetry = std::chrono::seconds(1);
// So many give a pod more time at its place.
constexpr int kMostFailedBindings = 3;

// Whether kube-scheduler's own filters left no node when it last tried.
bool passed_no_filter(const PodObject& pod) {
  return !pod.unschedulable.empty() && !pod.unschedulable.contains(kNotItsTurn);
}

}  // namespace

void Planner::reserve(TrackedPod& pod, Place place, Time now) {
  for (size_t i = 0; i < place.cards.size(); ++i) {
    place.cards[i].container = pod.object.request.parts[i].container;
  }
  pod.stage = Stage::kReserved;
  pod.place = std::move(place);
  pod.started = now;
  pod.deadline = now + rules_.bind_timeout;
  pod.is_announced = pod.has_passed_filter = false;
  pod.proof = Proof::kNothing;
  pod.failed_bindings = 0;
  instances_.add(pod);
  stirred_.insert(pod.key);
}

void Planner::unreserve(TrackedPod& pod, std::string_view why, Time now) {
  answer(pod, fmt::format("its place was given up: {}", why));
  instances_.remove(pod);
  pod.stage = Stage::kWaiting;
  pod.place = {};
  pod.is_being_evicted = false;
  mirror_.rebook(pod, now);
}

// The reserved pods of a gang wait again together.
void Planner::release(TrackedPod& pod, std::string_view why, Time now) {
  for (TrackedPod* member : mirror_.gang_of(pod)) {
    if (member->stage == Stage::kReserved) unreserve(*member, why, now);
  }
}

// The fault may be the node's, so for a while it tries the others.
void Planner::give_up(TrackedPod& pod, std::string_view why, Time now) {
  orders_.emplace_back(
      Note{pod.object.id, true, "Waiting",
           fmt::format("gave up its place on {}: {}", printable(pod.place.node), why)});
  pod.shunned[pod.place.node] = now + rules_.bind_timeout;
  release(pod, why, now);
}

void Planner::answer(TrackedPod& pod, std::string error) {
  if (const auto ticket = std::exchange(pod.ticket, std::nullopt)) {
    orders_.emplace_back(Answer{*ticket, std::move(error)});
  }
}

// Whether a reserved pod could be bound now. It loses its place if that can never be.
bool Planner::is_prepared(TrackedPod& pod, Time now) {
  const auto node = mirror_.nodes().find(pod.place.node);
  if (node == mirror_.nodes().end() || !node->second.closed_because().empty()) {
    release(pod, "its node takes no more pods", now);
    return false;
  }
  const Inventory& inventory = *node->second.inventory;
  for (const ContainerCards& cards : pod.place.cards) {
    for (const Grant& grant : cards.grants) {
      const auto card = std::ranges::find(inventory.cards, grant.uuid, &CardReport::uuid);
      if (card != inventory.cards.end() && card->problem.empty()) continue;
      release(pod, "its card is out of order", now);
      return false;
    }
  }
  const Result<bool> has_instances = collect_instances(pod, inventory);
  if (!has_instances) give_up(pod, has_instances.error().message, now);
  return has_instances.value_or(false);
}

void Planner::advance(TrackedPod& pod, Time now) {
  if (pod.unsure_until && now >= *pod.unsure_until) end_doubt(pod, now);
  if (pod.is_being_patched) return;
  if (pod.unsure_until) {
    send_patch(pod, now);
    return;
  }
  if (pod.stage != Stage::kReserved) return;
  const bool is_ready_to_bind = is_prepared(pod, now);
  // One that waits in `bind` is held up by another of its gang, which has a deadline of its own.
  if (pod.stage != Stage::kReserved || pod.ticket) return;
  if (now >= pod.deadline && pod.is_announced && !pod.has_passed_filter &&
      passed_no_filter(pod.object)) {
    // kube-scheduler does not write a refusal that is the same as its last.
    reject(pod, now);
  } else if (now >= pod.deadline) {
    std::string_view what = "the agent did not cut its MIG instances";
    if (is_ready_to_bind)
      what = pod.is_announced ? "kube-scheduler did not bind it" : "it could not be patched";
    give_up(pod, fmt::format("{} within {}", what, to_string(rules_.bind_timeout)), now);
  } else if (is_ready_to_bind && !pod.is_announced) {
    send_patch(pod, now);
  }
}

void Planner::send_patch(TrackedPod& pod, Time now) {
  if (now < pod.patch_after) return;
  pod.is_being_patched = true;
  pod.proof = pod.unsure_until ? Proof::kFenced : Proof::kAnnounced;
  orders_.emplace_back(Patch{pod.object.id, !pod.is_ungated});
}

void Planner::patched(const std::string& uid, const Outcome& outcome, std::optional<PodObject> pod,
                      Time now) {
  TrackedPod* tracked = mirror_.find(uid);
  if (!tracked) return;
  if (outcome.kind == Outcome::Kind::kGone) {
    remove_pod(uid, now);
    return;
  }
  tracked->is_being_patched = false;
  stirred_.insert(tracked->key);
  if (!pod) {
    tracked->patch_after = now + kPatchRetry;
    return;
  }
  if (tracked->stage == Stage::kBound) return;
  if (!pod->node.empty()) {
    settle_at(*tracked, {pod->node, pod->cards}, now, now);
    return;
  }
  tracked->is_ungated = true;
  tracked->version = later_version(tracked->version, pod->version);
  if (tracked->proof == Proof::kAnnounced) {
    tracked->is_announced = true;
    // In a burst, the patch has waited long for its turn.
    tracked->deadline = now + rules_.bind_timeout;
  } else if (tracked->proof == Proof::kFenced && tracked->unsure_until) {
    end_doubt(*tracked, now);
  }
}

// No binding that was sent before can take effect any more.
void Planner::end_doubt(TrackedPod& pod, Time now) {
  pod.unsure_until.reset();
  unfenced_.erase(pod.key);
  if (pod.stage != Stage::kBinding) return;
  pod.stage = Stage::kReserved;
  if (++pod.failed_bindings < kMostFailedBindings) pod.deadline = now + rules_.bind_timeout;
  if (pod.object.is_terminating || !mirror_.book() || !mirror_.book()->entry(pod.key)) {
    release(pod, "it could not be bound", now);
    update_unbound(pod, PodObject(pod.object), now);
  }
}

FilterAnswer Planner::filter(const std::string& uid, const std::string& version, const Keys& nodes,
                             Time now) {
  if (!is_ready()) return {.error = "Rateio has not yet read all of the cluster"};
  TrackedPod* pod = mirror_.find(uid);
  if (!pod || pod->stage == Stage::kAside) return {.error = "Rateio has not yet seen this pod"};
  if (pod->stage > Stage::kReserved) return {.error = "the pod is being bound already"};
  pod->is_ungated = true;
  pod->version = later_version(pod->version, version);
  answer(*pod, "kube-scheduler has begun again");
  place_pods(now);
  if (pod->stage == Stage::kWaiting) {
    shun_others(*pod, nodes, now);
  } else if (!nodes.contains(pod->place.node)) {
    move(*pod, nodes, now);
  }
  place_pods(now);
  if (pod->stage != Stage::kReserved) return {};
  // Otherwise it is woken once it is prepared.
  pod->is_announced = nodes.contains(pod->place.node) && is_prepared(*pod, now);
  pod->has_passed_filter = pod->is_announced;
  pod->proof = Proof::kNothing;
  stirred_.insert(pod->key);
  return {pod->is_announced ? pod->place.node : ""};
}

// It tries alone first. If its gang's pods cannot share a node, placing all of them anew would only
// put them together somewhere else.
void Planner::move(TrackedPod& pod, const Keys& nodes, Time now) {
  constexpr std::string_view kWhy = "kube-scheduler refused its node";
  const std::string refused = pod.place.node;
  unreserve(pod, kWhy, now);
  shun_others(pod, nodes, now);
  place_pods(now);
  if (pod.stage == Stage::kReserved || mirror_.gang_of(pod).size() == 1) return;
  shun_beside_gang(pod, refused, now);
  release(pod, kWhy, now);
  mirror_.rebook(pod, now);
}

// kube-scheduler counts the pods that wait in `bind`, and relents as soon as they are let go.
// Taking its word then would bring the same refusal round again.
void Planner::shun_beside_gang(TrackedPod& pod, const std::string& node, Time now) {
  const auto is_counted = [&](const TrackedPod* member) {
    return member != &pod && member->stage == Stage::kReserved && member->has_passed_filter;
  };
  if (std::ranges::any_of(mirror_.gang_of(pod), is_counted)) {
    pod.shunned[node] = now + rules_.bind_timeout;
  }
}

// A node that lacks CPU or memory fails kube-scheduler's filters for that alone, and evictions may
// yet make room there. Any other that fails does so for a reason that only kube-scheduler knows.
void Planner::shun_others(TrackedPod& pod, const Keys& nodes, Time now) {
  const auto before = pod.shunned;
  std::erase_if(pod.shunned, [&](const auto& node) {
    return node.second == kNever && nodes.contains(node.first);
  });
  const Site& site = mirror_.book()->site();
  const NodeList allowed = mirror_.book()->nodes_for(pod.object.constraints);
  for (const cluster::NodeId id : allowed ? std::span(*allowed) : site.fleet().ids()) {
    const std::string& name = site.node(id).name;
    if (!nodes.contains(name) && mirror_.has_host_room(id, pod.object.host)) {
      pod.shunned[name] = kNever;
    }
  }
  if (!std::exchange(pod.rejection, "").empty() || pod.shunned != before) mirror_.rebook(pod, now);
}

// kube-scheduler calls no extender when its own filters leave no node, but says so on the pod.
void Planner::heed_refusal(TrackedPod& pod, Time now) {
  const std::string& said = pod.object.unschedulable;
  if (pod.stage == Stage::kReserved) {
    if (passed_no_filter(pod.object)) reject(pod, now);
    return;
  }
  std::string rejection;
  if (passed_no_filter(pod.object)) {
    // Evictions may cure a lack of CPU or memory, but it may also hide a refusal that they cannot.
    const bool lacks_room =
        said.contains("Insufficient cpu") || said.contains("Insufficient memory");
    if (!lacks_room || (!pod.rejection.empty() && std::exchange(pod.was_pardoned, true))) {
      rejection = "has no node to go to; kube-scheduler says: " + printable(said);
    }
  }
  if (std::exchange(pod.rejection, rejection) != rejection) mirror_.rebook(pod, now);
}

void Planner::reject(TrackedPod& pod, Time now) {
  const std::string node = pod.place.node;
  shun_beside_gang(pod, node, now);
  release(pod, "kube-scheduler found no node for a pod of its gang", now);
  const auto id = mirror_.book() ? mirror_.book()->site().id_of(node) : std::nullopt;
  if (!id || !mirror_.has_host_room(*id, pod.object.host)) return;
  pod.rejection = fmt::format("had room on {}, but kube-scheduler says: {}", printable(node),
                              printable(pod.object.unschedulable));
  mirror_.rebook(pod, now);
}

void Planner::bind(const std::string& uid, const std::string& node, Ticket ticket, Time now) {
  TrackedPod* pod = is_ready() ? mirror_.find(uid) : nullptr;
  if (pod) place_pods(now);
  if (!pod || pod->stage != Stage::kReserved || pod->place.node != node ||
      !is_prepared(*pod, now)) {
    orders_.emplace_back(Answer{ticket, "the pod has no place on that node any more"});
    return;
  }
  answer(*pod, "kube-scheduler has begun again");
  pod->ticket = ticket;
  std::vector<TrackedPod*> gang = mirror_.gang_of(*pod);
  std::erase_if(gang, [](const TrackedPod* member) { return member->stage != Stage::kReserved; });
  if (!std::ranges::all_of(gang, [](const auto* member) { return member->ticket.has_value(); }))
    return;
  for (TrackedPod* member : gang) {
    member->stage = Stage::kBinding;
    orders_.emplace_back(Bind{member->object.id, member->version, member->place});
  }
}

void Planner::bound(const std::string& uid, const Outcome& outcome, Time now) {
  TrackedPod* pod = mirror_.find(uid);
  if (!pod || pod->stage != Stage::kBinding) return;
  if (outcome.kind == Outcome::Kind::kDone) {
    settle_at(*pod, pod->place, now, now);
    return;
  }
  if (outcome.kind == Outcome::Kind::kGone) {
    remove_pod(uid, now);
    return;
  }
  answer(*pod, outcome.message);
  // Even a refusal may be that of a second try, whose first took effect. A patch tells.
  pod->unsure_until = now + kLongestCall;
  pod->proof = Proof::kNothing;
  stirred_.insert(pod->key);
}

}  // namespace rateio::kube
