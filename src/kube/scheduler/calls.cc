#include "kube/scheduler/calls.h"

#include <fmt/format.h>

#include "base/text.h"
#include "kube/objects/bodies.h"
#include "kube/objects/names.h"
#include "net/url.h"

namespace rateio::kube {
namespace {

Json annotating(std::string_view name, std::string_view value) {
  return object({{"metadata", object({{"annotations", object({{name, value}})}})}});
}

}  // namespace

Call call_for(const Patch& patch, std::string_view stamp) {
  Json body = annotating(kTurnAnnotation, stamp);
  // A UID cannot change, so this fails on another pod of the same name.
  member(member(body, "metadata"), "uid") = {patch.pod.uid};
  if (patch.lifts_gate) {
    member(body, "spec") =
        object({{"schedulingGates", array({object({{"name", kGate}, {"$patch", "delete"}})})}});
  }
  return {Verb::kStrategicPatch, patch.pod.path(), std::move(body)};
}

Call call_for(const Bind& bind) {
  Json metadata =
      object({{"name", bind.pod.name}, {"uid", bind.pod.uid}, {"resourceVersion", bind.version}});
  if (!bind.place.cards.empty()) {
    for (const auto& [name, value] : annotations_of(bind.place.cards)) {
      member(member(metadata, "annotations"), name) = {value};
    }
  }
  return {Verb::kCreate, bind.pod.path() + "/binding",
          object({{"apiVersion", "v1"},
                  {"kind", "Binding"},
                  {"metadata", metadata},
                  {"target", object({{"kind", "Node"}, {"name", bind.place.node}})}})};
}

Call call_for(const WantInstances& want) {
  return {Verb::kMergePatch, "/api/v1/nodes/" + net::percent_encode(want.node),
          annotating(kInstancesAnnotation, want.text)};
}

Call call_for(const TenantStatus& status) {
  return {Verb::kMergePatch,
          fmt::format("{}/{}/status", kTenantsPath, net::percent_encode(status.tenant)),
          object({{"status", status.status}})};
}

Call call_for(const Note& note, Duration time) {
  const PodName& pod = note.pod;
  Json event = event_about(reference_to(pod), note.reason, note.message, time);
  if (!note.is_warning) member(event, "type") = {"Normal"};
  member(event, "metadata") = object({{"name", fmt::format("{}.{:x}", pod.uid, time.count())}});
  member(event, "source") = object({{"component", kSchedulerName}});
  return {Verb::kCreate, "/api/v1/namespaces/" + net::percent_encode(pod.space) + "/events",
          std::move(event)};
}

Call eviction_call(const Eviction::Victim& victim, bool is_dry_run) {
  Json body = eviction_of(victim.pod);
  if (victim.grace) {
    member(member(body, "deleteOptions"), "gracePeriodSeconds") = {int64_t{victim.grace->count()}};
  }
  return {Verb::kCreate, victim.pod.path() + (is_dry_run ? "/eviction?dryRun=All" : "/eviction"),
          std::move(body)};
}

Outcome outcome_of(const Reply& reply, const PodName& pod) {
  using enum Outcome::Kind;
  if (reply.succeeded()) return {kDone};
  // A proxy or a webhook may say 404 of something else, and that must not free the pod's cards.
  const Field details = Field(reply.body)["details"];
  if (reply.status == 404 && details["kind"].text() == "pods" &&
      details["name"].text() == pod.name) {
    return {kGone, reply.message};
  }
  return {reply.is_unsure() ? kUnsure : kRefused, reply.message};
}

std::map<size_t, std::string> beyond_budgets(const Eviction& eviction,
                                             std::span<const Json> budgets) {
  std::map<size_t, std::string> beyond;
  for (const Field budget : budgets) {
    std::vector<size_t> covered;
    for (size_t i = 0; i < eviction.victims.size(); ++i) {
      const Eviction::Victim& victim = eviction.victims[i];
      if (victim.is_healthy && victim.pod.space == budget["metadata"]["namespace"].text() &&
          selects(budget["spec"]["selector"], victim.labels)) {
        covered.push_back(i);
      }
    }
    // One alone is judged by its dry run, as are those that are not healthy.
    const int64_t allowed = budget["status"]["disruptionsAllowed"].integer().value_or(0);
    if (covered.size() < 2 || std::cmp_less_equal(covered.size(), allowed)) continue;
    for (const size_t i : covered | std::views::drop(std::max<int64_t>(0, allowed))) {
      beyond[i] = fmt::format("its disruption budget {} allows {} evictions, and {} were needed",
                              quote(budget["metadata"]["name"].text()), allowed, covered.size());
    }
  }
  return beyond;
}

}  // namespace rateio::kube
