#include "kube/status/overview.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/phrases.h"
#include "kube/scheduler/planner.h"

namespace rateio::kube::status {
namespace {

std::string scheduler_text(const Snapshot& snapshot) {
  if (!snapshot.leader) return "";
  const Duration age = snapshot.now - Time(snapshot.renewed);
  if (snapshot.leader->empty()) return "No replica of the scheduler leads, so no pod is placed.";
  if (age < std::chrono::minutes(1)) return fmt::format("{} leads.", printable(*snapshot.leader));
  return fmt::format("No replica of the scheduler has led for {}, so no pod is placed.",
                     cluster::span_text(age));
}

std::vector<CardLine> list_cards(const Mirror& mirror) {
  std::map<std::pair<std::string_view, std::string_view>, std::vector<Share>> shares;
  for (const auto& [key, pod] : mirror.pods()) {
    for (const ContainerCards& cards : pod.place.cards) {
      for (const Grant& grant : cards.grants) {
        shares[{pod.place.node, grant.uuid}].emplace_back(pod.object.id.text(), cards.container,
                                                          grant);
      }
    }
  }
  std::vector<CardLine> lines;
  for (const auto& [name, node] : mirror.nodes()) {
    for (size_t i = 0; node.inventory && i < node.inventory->cards.size(); ++i) {
      const CardReport& card = node.inventory->cards[i];
      lines.emplace_back(name, i, card, shares[{name, card.uuid}]);
    }
  }
  return lines;
}

PodLine line_of(const Mirror& mirror, const PodObject& pod, Time now) {
  const Roster& roster = mirror.book()->roster();
  PodLine line{.name = pod.id.text(),
               .age = std::max(Duration(), now - Time(pod.created)),
               .cards = pod.cards};
  if (const Result<TenantId> tenant = roster.tenant_of(pod.id.space); tenant && pod.is_ours) {
    line.tenant = roster.specs()[index_of(*tenant)].name;
    if (const auto rank = roster.class_for(*tenant, pod.request.rank)) line.rank = to_string(*rank);
  }
  return line;
}

std::string waiting_text(Mirror& mirror, const TrackedPod& pod, Time now) {
  const std::string& said = pod.object.unschedulable;
  std::string text = explain(mirror, pod, now);
  if (!said.empty() && !said.contains(kNotItsTurn) && pod.rejection.empty()) {
    text += "; kube-scheduler says: " + printable(said);
  }
  return text;
}

std::string subject_text(Mirror& mirror, const PodObject& pod, Time now) {
  if (pod.is_finished) return "has ended";
  if (!pod.is_ours) {
    return "is not scheduled by Rateio: it asks for no card, or its namespace lacked the label "
           "rateio.dev/share=true when it was made";
  }
  if (!pod.node.empty()) {
    return fmt::format("is {} {}", pod.is_terminating ? "leaving" : "on", printable(pod.node));
  }
  const TrackedPod* tracked = mirror.find(pod.id.uid);
  return tracked && tracked->stage != Stage::kBound ? waiting_text(mirror, *tracked, now)
                                                    : "has just been bound or deleted";
}

}  // namespace

Overview make_overview(Snapshot snapshot) {
  const Time now = snapshot.now;
  // Whether evictions would be allowed is known only to the scheduler, whose events say so.
  snapshot.rules.cluster.min_run.reset();
  Planner planner(snapshot.rules);
  for (NodeObject& node : snapshot.nodes) planner.put_node(std::move(node));
  for (TenantObject& tenant : snapshot.tenants) planner.put_tenant(std::move(tenant));
  for (PodObject& pod : snapshot.pods) planner.put_pod(std::move(pod), now);
  planner.synced(now, false);
  Mirror& mirror = planner.mirror();
  mirror.rebuild(now);
  Overview overview{scheduler_text(snapshot), count_models(mirror), count_tenants(mirror),
                    list_cards(mirror)};
  for (const auto& [name, node] : mirror.nodes()) {
    if (const std::string why = out_of_use_because(node); !why.empty()) {
      overview.closed_nodes[name] = why;
    }
  }
  // This finds what is being kept for whom. Its orders go nowhere.
  planner.decide(now);
  std::vector<const TrackedPod*> waiting;
  for (const PodKey key : mirror.pending()) waiting.push_back(mirror.find(key));
  std::ranges::stable_sort(waiting, {}, [](const TrackedPod* pod) {
    return std::pair(pod->object.request.rank.value_or(Class::kBatch), pod->since);
  });
  if (snapshot.subject) {
    overview.subject = line_of(mirror, *snapshot.subject, now);
    overview.subject->state = subject_text(mirror, *snapshot.subject, now);
    overview.events = std::move(snapshot.events);
    return overview;
  }
  for (const TrackedPod* pod : waiting) {
    PodLine& line = overview.waiting.emplace_back(line_of(mirror, pod->object, now));
    if (overview.waiting.size() <= kMostReasons) line.state = waiting_text(mirror, *pod, now);
  }
  return overview;
}

}  // namespace rateio::kube::status
