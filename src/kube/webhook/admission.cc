#include "kube/webhook/admission.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/shape.h"
#include "kube/objects/names.h"
#include "kube/webhook/forms.h"
#include "kube/webhook/pod_edit.h"
#include "kube/webhook/wiring.h"

namespace rateio::kube {
namespace {

constexpr std::string_view kDefaultScheduler = "default-scheduler";

bool stands_in_for(std::string_view scheduler) {
  return scheduler == "kai-scheduler" || scheduler == "hami-scheduler";
}

bool has_item(Field list, const Json& item) {
  return std::ranges::any_of(list.items(), [&](Field each) { return *each.json() == item; });
}

// The API server leaves out what is empty, so equal JSON is too much to ask.
bool has_toleration(Field spec, Field wanted) {
  return std::ranges::any_of(spec["tolerations"].items(), [&](Field own) {
    return std::ranges::all_of(
               std::array{"key", "value", "effect"},
               [&](auto name) { return own[name].text() == wanted[name].text(); }) &&
           (own["operator"].text() == "Exists") == (wanted["operator"].text() == "Exists");
  });
}

class Admission {
 public:
  Admission(Json pod, std::string_view space, const Terms& terms)
      : pod_(std::move(pod)), space_(space), terms_(terms) {}

  Verdict decide() && {
    if (const Result<> done = rewrite(); !done) {
      return {.refusal = done.error().message, .blames_cluster = blames_cluster_};
    }
    return {std::move(pod_), std::move(warnings_)};
  }

 private:
  Field spec() const { return Field(pod_)["spec"]; }
  Json& in_spec(std::string_view name) { return member(member(pod_, "spec"), name); }

  Result<> rewrite() {
    drop_assignment();
    Translation translation = RATEIO_TRY(translate(pod_));
    request_ = RATEIO_TRY(read_request(pod_));
    if (!RATEIO_TRY(claim())) return {};
    std::ranges::move(translation.warnings, std::back_inserter(warnings_));
    RATEIO_TRY(wire_containers(pod_, request_, warnings_));
    if (translation.needs_cap && isolation() == cluster::Isolation::kTimeSlice) {
      return fail(Code::kInvalid,
                  "asks for its share in a form that promises a memory cap, and for time-slicing, "
                  "which has none; leave out {}, or ask with {}",
                  kIsolationAnnotation, kMemoryLimit);
    }
    const Result<> vetted = vet(translation);
    blames_cluster_ = !vetted;
    RATEIO_TRY(vetted);
    enqueue();
    warn_of_limits();
    warn_of_misspellings();
    return {};
  }

  // A copy of a pod that has run brings these along, and the node that it ran on.
  void drop_assignment() {
    const Field annotations = Field(pod_)["metadata"]["annotations"];
    if (!annotations.json() || !annotations.json()->as<Json::Object>()) return;
    const bool was_bound = annotations[kCardsAnnotation] && spec()["nodeName"];
    const size_t dropped = std::erase_if(
        *member(member(pod_, "metadata"), "annotations").as<Json::Object>(), [](const auto& each) {
          return each.first == kCardsAnnotation || each.first == kTurnAnnotation ||
                 each.first.starts_with(kVariablePrefix);
        });
    if (was_bound) erase_member(member(pod_, "spec"), "nodeName");
    if (dropped > 0) {
      warnings_.push_back(fmt::format("the pod's assignment{} dropped: Rateio places it afresh",
                                      was_bound ? " and nodeName were" : " was"));
    }
  }

  // Whether the pod is Rateio's to place.
  Result<bool> claim() {
    const std::string scheduler = spec()["schedulerName"].string();
    const bool has_node = !spec()["nodeName"].text().empty();
    if (has_node && (!request_.parts.empty() || !request_.gang.empty())) {
      return fail(
          Code::kInvalid,
          "sets nodeName, which would pass by the queue and the quota; choose the node with "
          "a nodeSelector on kubernetes.io/hostname");
    }
    if (has_node) return false;
    if (request_.parts.empty() && request_.gang.empty() && scheduler != kSchedulerName) {
      // Rateio could offer it only the nodes that have opted in.
      if (stands_in_for(scheduler)) in_spec("schedulerName") = {std::string(kDefaultScheduler)};
      return false;
    }
    if (!scheduler.empty() && scheduler != kSchedulerName && scheduler != kDefaultScheduler &&
        !stands_in_for(scheduler)) {
      warnings_.push_back(
          fmt::format("the scheduler {} was replaced: Rateio places this namespace's GPU pods",
                      quote(scheduler)));
    }
    return true;
  }

  std::optional<cluster::Isolation> isolation() const {
    return cluster::parse_isolation(annotation_in(pod_, kIsolationAnnotation));
  }

  Result<> vet(const Translation& translation) {
    if (!request_.rank) {
      Result<Class> rank = terms_.vetting.class_of(space_, translation.rank);
      if (!rank && translation.rank) {
        rank = terms_.vetting.class_of(space_, std::nullopt);
        warnings_.push_back(fmt::format(
            "the pod's priority class stands for {}, which its tenant may not use, so it is {}",
            to_string(*translation.rank), to_string(rank.value_or(Class::kBatch))));
      }
      request_.rank = RATEIO_TRY(rank);
      annotate(pod_, kClassAnnotation, to_string(*request_.rank));
    }
    request_.rank = RATEIO_TRY(terms_.vetting.class_of(space_, request_.rank));
    if (translation.needs_cap && may_be_time_sliced()) return choose_enforced_isolation();
    return terms_.vetting.check(space_, request_);
  }

  bool may_be_time_sliced() const {
    return std::ranges::any_of(request_.parts, [&](const Part& part) {
      return std::ranges::contains(isolations_of(part.ask, request_.rank.value_or(Class::kBatch),
                                                 terms_.rules.cluster.isolation),
                                   cluster::Isolation::kTimeSlice);
    });
  }

  // The first that the cluster can give. MPS cannot serve a container with several cards.
  Result<> choose_enforced_isolation() {
    const bool has_several =
        std::ranges::any_of(request_.parts, [](const Part& part) { return part.ask.cards > 1; });
    Result<> first;
    for (const std::string_view way : {has_several ? "whole" : "mps", "mig"}) {
      annotate(pod_, kIsolationAnnotation, way);
      const Result<> fits = read_request(pod_).and_then([&](Request request) {
        request_ = std::move(request);
        return terms_.vetting.check(space_, request_);
      });
      if (fits) return {};
      if (first) first = fits;
    }
    return first;
  }

  void enqueue() {
    in_spec("schedulerName") = {std::string(kSchedulerName)};
    const Json gate = object({{"name", kGate}});
    if (!has_item(spec()["schedulingGates"], gate)) append(in_spec("schedulingGates"), gate);
    for (const Json& toleration : terms_.defaults.tolerations) {
      if (!has_toleration(spec(), toleration)) append(in_spec("tolerations"), toleration);
    }
    const std::string& runtime = terms_.defaults.runtime_class;
    if (!runtime.empty() && !request_.parts.empty() && !spec()["runtimeClassName"]) {
      in_spec("runtimeClassName") = {runtime};
    }
  }

  void warn_of_limits() {
    if (may_be_time_sliced()) {
      warnings_.push_back(fmt::format(
          "on a time-sliced card the pod's limits are advisory, and it is evicted if it outgrows "
          "its memory; set {} to mps or mig to have them enforced",
          kIsolationAnnotation));
    }
    for (const Part& part : request_.parts) {
      if (!part.is_widened) continue;
      warnings_.push_back(fmt::format(
          "container {} asks for a share of {} cards, which MPS cannot give, so it gets them whole "
          "and is charged for that",
          quote(part.container), part.ask.cards));
    }
  }

  void warn_of_misspellings() {
    constexpr std::array kKnown{kClassAnnotation,   kIsolationAnnotation, kModelAnnotation,
                                kProfileAnnotation, kGangAnnotation,      kGangSizeAnnotation};
    constexpr std::string_view kDomain = "rateio.dev/";
    std::array<std::string_view, kKnown.size()> words;
    std::ranges::transform(kKnown, words.begin(),
                           [&](std::string_view name) { return name.substr(kDomain.size()); });
    const Field metadata = Field(pod_)["metadata"];
    for (const auto& [name, value] : metadata["annotations"].members()) {
      if (!name.starts_with(kDomain) || std::ranges::contains(kKnown, name)) continue;
      if (name.starts_with(kCardsLimit) && !nearest(name.substr(kDomain.size()), words)) {
        warnings_.push_back(fmt::format(
            "the annotation {} is ignored: sizes go in a container's limits", quote(name)));
      } else if (const auto word = nearest(name.substr(kDomain.size()), words)) {
        warnings_.push_back(fmt::format("the annotation {} is ignored: did you mean {}{}?",
                                        quote(name), kDomain, *word));
      }
    }
    for (const std::string_view name : kKnown) {
      if (!metadata["labels"][name]) continue;
      warnings_.push_back(fmt::format("the label {} is ignored: it must be an annotation", name));
    }
  }

  Json pod_;
  std::string_view space_;
  const Terms& terms_;
  Request request_;
  std::vector<std::string> warnings_;
  bool blames_cluster_ = false;
};

}  // namespace

Verdict admit_pod(Json pod, std::string_view space, const Terms& terms) {
  return Admission(std::move(pod), space, terms).decide();
}

Verdict admit_template(Json pod, std::string_view space, const Terms& terms) {
  for (Json* container : containers_of(pod)) {
    for (const std::string_view resource : {"cpu", "memory"}) {
      const Field resources = Field(*container)["resources"];
      if (resources["requests"][resource] || !resources["limits"][resource]) continue;
      set_amount(*container, resource, resources["limits"][resource].string());
    }
  }
  return admit_pod(std::move(pod), space, terms);
}

Json keep_rewriting(Json pod, Field before, const PodDefaults& defaults) {
  if (before["spec"]["schedulerName"].text() != kSchedulerName) return pod;
  if (Json rewritten = pod; translate(rewritten)) {
    if (const Result<Request> request = read_request(rewritten)) give_slots(rewritten, *request);
    member(pod, "spec") = member(rewritten, "spec");
  }
  for (const std::string_view list : {"initContainers", "containers"}) {
    for (const auto [container, old] :
         std::views::zip(list_in_spec(pod, list), before["spec"][list].items())) {
      if (old["env"] && have_same_own_variables(*container, old)) {
        member(*container, "env") = *old["env"].json();
      }
    }
  }
  Json& spec = member(pod, "spec");
  member(spec, "schedulerName") = {std::string(kSchedulerName)};
  for (const Json& toleration : defaults.tolerations) {
    if (has_toleration(before["spec"], toleration) && !has_toleration(spec, toleration)) {
      append(member(spec, "tolerations"), toleration);
    }
  }
  return pod;
}

Verdict admit_debugger(Json pod, Field before) {
  Verdict verdict{std::move(pod)};
  const std::vector<Field> old = before["spec"]["ephemeralContainers"].items();
  for (Json* container : list_in_spec(verdict.pod, "ephemeralContainers")) {
    const std::string name = Field(*container)["name"].string();
    if (std::ranges::none_of(old, [&](Field each) { return each["name"].text() == name; })) {
      hide_cards(*container, verdict.warnings);
    }
  }
  return verdict;
}

}  // namespace rateio::kube
