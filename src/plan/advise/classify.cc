#include "plan/advise/classify.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::plan::advise {
namespace {

constexpr auto kInteractiveWords =
    std::to_array<std::string_view>({"jupyter", "jupyterhub", "jupyterlab", "notebook", "notebooks",
                                     "vscode", "rstudio", "devbox", "workbench"});
constexpr auto kTrainingWords =
    std::to_array<std::string_view>({"train", "trainer", "training", "finetune", "pretrain"});

// A DaemonSet's pods are named as a Job's are, and few Jobs idle along for this many hours.
constexpr double kLongestLightJob = 5 * 24;

std::optional<std::string_view> word_in(std::string_view name,
                                        std::span<const std::string_view> words) {
  for (const auto part : std::views::split(name, '-')) {
    const auto found = std::ranges::find(words, std::string_view(part));
    if (found != words.end()) return *found;
  }
  return std::nullopt;
}

std::string kind_in_words(const Owner& owner) {
  return fmt::format("{} a {}", owner.is_guess ? "its pods are named like those of" : "it is",
                     printable(owner.kind));
}

Classed classify_by_use(const Measured& measured) {
  if (!measured.compute) return {Class::kOnline, "nothing tells, and online is the safest"};
  const std::string idle = fmt::format("it is idle {:.0f}% of the time", 100 * measured.idle_part);
  if (measured.idle_part >= 0.8 && measured.while_busy >= 500) {
    return {Class::kExperiment,
            fmt::format("{}, and bursts to {}", idle, in_percent(measured.while_busy))};
  }
  if (measured.compute->mean >= 700 * (1 - measured.idle_part) && measured.idle_part < 0.8) {
    return {Class::kBatch, fmt::format("{}, and otherwise works flat out", idle)};
  }
  return {Class::kOnline, fmt::format("{}, and otherwise has the light load of a service", idle)};
}

bool seems_to_stay_up(const Workload& workload, const Measured& measured) {
  const double hours_each = measured.hours / static_cast<double>(workload.pods * workload.cards);
  return workload.owner.is_guess && workload.owner.kind == "Job" &&
         hours_each >= kLongestLightJob && !word_in(workload.owner.name, kTrainingWords) &&
         classify_by_use(measured).rank != Class::kBatch;
}

}  // namespace

Classed classify(const Workload& workload, const Measured& measured) {
  const Owner& owner = workload.owner;
  if (owner.kind == kCardKind) return classify_by_use(measured);
  const bool serves = owner.kind == "Deployment" || owner.kind == "ReplicaSet" ||
                      owner.kind == "DaemonSet" || owner.kind == "InferenceService";
  if (seems_to_stay_up(workload, measured)) {
    return {Class::kOnline,
            "its pods are named like those of a Job or a DaemonSet, and stay up for days without "
            "working flat out"};
  }
  if (owner.kind.ends_with("Job") || owner.kind == "JobSet" || owner.kind == "Workflow") {
    return {Class::kBatch, kind_in_words(owner) + ", which runs to an end"};
  }
  if (owner.kind == "Notebook") return {Class::kExperiment, kind_in_words(owner)};
  for (const auto& [what, name] :
       {std::pair("name", &owner.name), std::pair("container", &workload.container),
        std::pair("namespace", &owner.space)}) {
    const auto word = word_in(*name, kInteractiveWords);
    // A service may well live among notebooks.
    if (!word || (serves && name == &owner.space)) continue;
    return {Class::kExperiment, fmt::format("its {} has the word \"{}\"", what, *word)};
  }
  if (const auto word = word_in(owner.name, kTrainingWords); word && !serves) {
    return {Class::kBatch, fmt::format("its name has the word \"{}\"", *word)};
  }
  if (serves || owner.kind == "StatefulSet") {
    return {Class::kOnline, kind_in_words(owner) + ", which stays up"};
  }
  return classify_by_use(measured);
}

}  // namespace rateio::plan::advise
