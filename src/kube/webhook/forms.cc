#include "kube/webhook/forms.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/number.h"
#include "base/text.h"
#include "cluster/request.h"
#include "kube/objects/names.h"
#include "kube/webhook/pod_edit.h"

namespace rateio::kube {
namespace {

constexpr int64_t kMostMib = int64_t{1} << 24;
constexpr std::string_view kMigResource = "nvidia.com/mig-";
constexpr std::string_view kKaiContainer = "gpu-fraction-container-name";

// What one container asks for in another form. A size of 0 says nothing.
struct Share {
  std::optional<int64_t> cards;
  int64_t mib = 0;
  int64_t memory_milli = 0;
  int64_t percent = 0;
  std::string profile;

  bool has_size() const { return mib > 0 || memory_milli > 0 || percent > 0; }
};

struct SizeLimit {
  std::string_view resource;
  int64_t Share::* size;
  int64_t most;
  std::string_view unit;
  int64_t factor = 1;
};

constexpr auto kSizeLimits = std::to_array<SizeLimit>({
    {"nvidia.com/gpumem", &Share::mib, kMostMib, "MiB"},
    {"nvidia.com/gpumem-percentage", &Share::memory_milli, 100, "percent", 10},
    {"nvidia.com/gpucores", &Share::percent, 100, "percent"},
    {"volcano.sh/vgpu-memory", &Share::mib, kMostMib, "MiB"},
    {"volcano.sh/vgpu-memory-percentage", &Share::memory_milli, 100, "percent", 10},
    {"volcano.sh/vgpu-cores", &Share::percent, 100, "percent"},
});

// Annotations that have no counterpart, with what happens instead.
constexpr auto kUnheeded = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"nvidia.com/nouse-gpuuuid", "Rateio avoids only the cards that its agent finds unhealthy"},
    {"volcano.sh/vgpu-nouse-gpuuuid",
     "Rateio avoids only the cards that its agent finds unhealthy"},
    {"nvidia.com/numa-bind", "Rateio prefers cards that are close, but does not insist"},
    {"hami.io/node-scheduler-policy", "Rateio packs pods; pod anti-affinity spreads them"},
    {"hami.io/gpu-scheduler-policy", "Rateio packs pods"},
    {"scheduling.k8s.io/group-name", "for a gang, set rateio.dev/gang and rateio.dev/gang-size"},
});

// KAI never preempts the first two, nor Rateio online work that is within its guarantee.
constexpr auto kKaiClasses = std::to_array<std::pair<std::string_view, Class>>({
    {"inference", Class::kOnline},
    {"build", Class::kOnline},
    {"train", Class::kBatch},
    {"build-preemptible", Class::kExperiment},
});

Result<int64_t> read_count(Field quantity, std::string_view name, int64_t most,
                           std::string_view unit) {
  const int64_t millis = read_millis(quantity).value_or(-1);
  if (millis < 0 || millis % 1000 != 0 || millis / 1000 > most) {
    return fail(Code::kInvalid, "has {}: {}, which must be a whole number of {} up to {}", name,
                quote(quantity.text()), unit, most);
  }
  return millis / 1000;
}

Result<> read_cards(Field container, const std::string& resource, Share& share) {
  const int64_t cards = RATEIO_TRY(
      read_count(amount_in(container, resource), resource, cluster::kMostCardsOnNode, "cards"));
  if (cards > 0 && share.cards > 0) {
    return fail(Code::kUnsupported,
                "asks for {} and for another kind of GPU; a container's cards are all alike",
                resource);
  }
  if (cards > 0 || !share.cards) share.cards = cards;
  if (cards > 0 && resource.starts_with(kMigResource)) {
    share.profile = resource.substr(kMigResource.size());
    // A resource's name cannot hold the plus of "1g.10gb+me".
    if (share.profile.ends_with(".me")) share.profile[share.profile.size() - 3] = '+';
  }
  return {};
}

Result<> refuse_unknown(Field container, const std::string& resource) {
  constexpr std::array kOwn{kCardsLimit, kMemoryLimit, kMemoryMilliLimit, kComputeLimit};
  if (resource.starts_with("rateio.dev/") && !std::ranges::contains(kOwn, resource)) {
    return fail(Code::kInvalid, "asks for {}, which is none of {}, {}, {} and {}", quote(resource),
                kOwn[0], kOwn[1], kOwn[2], kOwn[3]);
  }
  const bool is_gpu =
      resource.starts_with("nvidia.com/gpu") || resource.starts_with("volcano.sh/vgpu-");
  if (is_gpu && read_millis(amount_in(container, resource)) != 0) {
    return fail(Code::kUnsupported,
                "asks for {}, whose size Rateio cannot tell; ask for {} with {} instead",
                quote(resource), kCardsLimit, kMemoryLimit);
  }
  return {};
}

// Removes the limits that it reads, since no node that Rateio serves has them.
Result<Share> take_limits(Json& container, Translation& translation) {
  Share share;
  for (const std::string& resource : resources_in(container)) {
    const auto* limit = std::ranges::find(kSizeLimits, resource, &SizeLimit::resource);
    if (limit != kSizeLimits.end()) {
      share.*limit->size =
          limit->factor * RATEIO_TRY(read_count(amount_in(container, resource), resource,
                                                limit->most, limit->unit));
    } else if (resource == "nvidia.com/gpu" || resource == "volcano.sh/vgpu-number" ||
               resource.starts_with(kMigResource)) {
      RATEIO_TRY(read_cards(container, resource, share));
    } else if (resource == "nvidia.com/priority") {
      translation.warnings.push_back(
          fmt::format("{} is ignored: {} says who yields to whom", resource, kClassAnnotation));
    } else {
      RATEIO_TRY(refuse_unknown(container, resource));
      continue;
    }
    erase_amount(container, resource);
  }
  // In these forms a size beats a percentage, and no memory means all of it.
  if (share.mib > 0) share.memory_milli = 0;
  if (share.percent > 0 && share.mib == 0 && share.memory_milli == 0) {
    share.memory_milli = cluster::kWholeCard;
  }
  return share;
}

Result<> write_limit(Json& container, std::string_view resource, int64_t count,
                     std::string_view suffix = "") {
  if (count == 0) return {};
  const Json quantity{fmt::format("{}{}", count, suffix)};
  const Field own = amount_in(container, resource);
  if (!own) {
    set_amount(container, resource, Field(quantity).string());
  } else if (read_millis(own).value_or(-1) != read_millis(quantity)) {
    return fail(Code::kInvalid, "has {}: {}, but asks for {} in another form; keep only one",
                resource, quote(own.text()), Field(quantity).text());
  }
  return {};
}

Result<> write_share(Json& container, const Share& share, Translation& translation) {
  if (share.cards == 0) return {};
  translation.needs_cap = translation.needs_cap || share.has_size();
  RATEIO_TRY(write_limit(container, kCardsLimit, share.cards.value_or(0)));
  RATEIO_TRY(write_limit(container, kMemoryLimit, share.mib, "Mi"));
  RATEIO_TRY(write_limit(container, kMemoryMilliLimit, share.memory_milli));
  return write_limit(container, kComputeLimit, share.percent);
}

Result<int64_t> read_fraction(const std::string& text) {
  const double fraction = parse_finite<double>(text).value_or(0);
  if (fraction <= 0 || fraction > 1) {
    return fail(Code::kInvalid, "has gpu-fraction: {}, which must be above 0 and at most 1",
                quote(text));
  }
  // Rounded down, so that three of 0.3333 fit a card.
  return std::max<int64_t>(1, static_cast<int64_t>(std::floor((fraction * 1000) + 1e-6)));
}

Result<Share> read_kai_share(Field annotations) {
  Share share;
  if (annotations["gpu-fraction"] && annotations["gpu-memory"]) {
    return fail(Code::kInvalid, "has both gpu-fraction and gpu-memory; keep only one");
  }
  if (const Field fraction = annotations["gpu-fraction"]) {
    share.memory_milli = RATEIO_TRY(read_fraction(std::string(trim(fraction.text()))));
  } else {
    share.mib = RATEIO_TRY(read_count(annotations["gpu-memory"], "gpu-memory", kMostMib, "MiB"));
  }
  if (const Field cards = annotations["gpu-fraction-num-devices"]) {
    share.cards = RATEIO_TRY(
        read_count(cards, "gpu-fraction-num-devices", cluster::kMostCardsOnNode, "cards"));
  }
  if (!share.has_size() || share.cards == 0) {
    return fail(Code::kInvalid,
                "has a gpu-memory or a gpu-fraction-num-devices of 0; leave it out");
  }
  return share;
}

bool has_own_limit(const Json* container) {
  return std::ranges::any_of(resources_in(*container), [&](const std::string& resource) {
    return resource.starts_with(kCardsLimit) && read_millis(amount_in(*container, resource)) != 0;
  });
}

// KAI keeps an init container's share for the life of the pod. Here a lasting container holds it.
Result<> hold_for_init(Json& pod, Field init, const Share& share, Translation& translation) {
  const std::vector<Json*> lasting = list_in_spec(pod, "containers");
  if (lasting.empty() || init["restartPolicy"].text() == "Always" ||
      std::ranges::any_of(lasting, has_own_limit)) {
    return {};
  }
  translation.warnings.push_back(fmt::format(
      "container {} gets the share too, since an init container has no cards of its own",
      quote(Field(*lasting.front())["name"].text())));
  return write_share(*lasting.front(), share, translation);
}

Result<> translate_kai_share(Json& pod, Translation& translation) {
  const Field annotations = Field(pod)["metadata"]["annotations"];
  if (!annotations["gpu-fraction"] && !annotations["gpu-memory"]) return {};
  const Share share = RATEIO_TRY(read_kai_share(annotations));
  std::string name = annotation_in(pod, kKaiContainer);
  if (const auto all = list_in_spec(pod, "containers"); name.empty() && !all.empty()) {
    name = Field(*all.front())["name"].text();
    // Another webhook may yet put a container before it.
    annotate(pod, kKaiContainer, name);
  }
  for (Json* container : containers_of(pod)) {
    if (Field(*container)["name"].text() != name) continue;
    RATEIO_TRY(write_share(*container, share, translation));
    return hold_for_init(pod, *container, share, translation);
  }
  return fail(Code::kInvalid, "has {}: {}, but no such container", kKaiContainer, quote(name));
}

// Admission raises an init container's cards to the next container's, and a manifest that is
// applied again is merged with that.
bool has_been_raised(Json& pod, const Json* container, const Share& share) {
  return std::ranges::contains(list_in_spec(pod, "initContainers"), container) &&
         Field(*container)["restartPolicy"].text() != "Always" && share.cards > 0 &&
         read_millis(amount_in(*container, kCardsLimit)).value_or(0) / 1000 > share.cards;
}

Result<> translate_limits(Json& pod, Translation& translation) {
  std::string profiles;
  const std::string own = annotation_in(pod, kProfileAnnotation);
  for (Json* container : containers_of(pod)) {
    const std::string name = Field(*container)["name"].string();
    const Result<> done = take_limits(*container, translation).and_then([&](Share share) {
      if (has_been_raised(pod, container, share)) share.cards.reset();
      const std::string entry = fmt::format("{}={},", name, share.profile);
      if (!share.profile.empty() && !("," + own + ",").contains("," + entry)) profiles += entry;
      return write_share(*container, share, translation);
    });
    if (!done) {
      return fail(done.error().code, "has a container, {}, that {}", quote(name),
                  done.error().message);
    }
  }
  if (profiles.empty()) return {};
  if (own.empty()) profiles.pop_back();
  // The first entry that fits a container counts.
  annotate(pod, kProfileAnnotation, profiles + own);
  return {};
}

// The pod's own annotation has the last word.
void suggest(Json& pod, std::string_view name, const std::string& value, std::string_view source,
             Translation& translation) {
  const std::string own = annotation_in(pod, name);
  if (value.empty() || own == value) return;
  if (own.empty()) {
    annotate(pod, name, value);
  } else {
    translation.warnings.push_back(fmt::format("{} is ignored: the pod has {}", source, name));
  }
}

void translate_models(Json& pod, Translation& translation) {
  std::string models;
  for (const auto& [name, mark] :
       {std::pair("nvidia.com/use-gputype", ""), std::pair("nvidia.com/nouse-gputype", "!")}) {
    const std::string list = annotation_in(pod, name);
    for (const auto item : std::views::split(list, ',')) {
      const std::string_view model = trim(std::string_view(item));
      if (!model.empty()) models += fmt::format("{}{}{}", models.empty() ? "" : ",", mark, model);
    }
  }
  suggest(pod, kModelAnnotation, models, "nvidia.com/use-gputype or nouse-gputype", translation);
}

void translate_mode(Json& pod, Translation& translation) {
  for (const std::string_view source : {"nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode"}) {
    const std::string mode = lower(annotation_in(pod, source));
    if (mode != "mig" && mode != "mps") continue;
    suggest(pod, kIsolationAnnotation, mode, source, translation);
  }
}

// A pod is KAI's by its scheduler or its queue, since "train" is a name that anyone might use.
void translate_queue(Field pod, Translation& translation) {
  const Field labels = pod["metadata"]["labels"];
  bool is_kai = pod["spec"]["schedulerName"].text() == "kai-scheduler" ||
                !annotation_in(pod, kKaiContainer).empty();
  for (const std::string_view name : {"kai.scheduler/queue", "runai/queue", "volcano.sh/queue-name",
                                      "scheduling.volcano.sh/queue-name"}) {
    const Field queue = labels[name] ? labels[name] : pod["metadata"]["annotations"][name];
    if (!queue) continue;
    is_kai = is_kai || !name.contains("volcano");
    translation.warnings.push_back(fmt::format(
        "the queue {} is ignored: the pod waits with the Tenant that lists its namespace",
        quote(queue.text())));
  }
  const Field priority =
      labels["priorityClassName"] ? labels["priorityClassName"] : pod["spec"]["priorityClassName"];
  for (const auto& [name, rank] : kKaiClasses) {
    if (is_kai && priority.text() == name) translation.rank = rank;
  }
}

Result<> translate_annotations(Json& pod, Translation& translation) {
  for (const std::string_view name : {"nvidia.com/use-gpuuuid", "volcano.sh/vgpu-use-gpuuuid"}) {
    if (annotation_in(pod, name).empty()) continue;
    return fail(Code::kUnsupported,
                "names its cards in {}, but Rateio chooses the card; choose a model with {}, or a "
                "node with a nodeSelector",
                name, kModelAnnotation);
  }
  for (const auto& [name, instead] : kUnheeded) {
    if (annotation_in(pod, name).empty()) continue;
    translation.warnings.push_back(fmt::format("{} is ignored: {}", name, instead));
  }
  translate_models(pod, translation);
  translate_mode(pod, translation);
  return {};
}

}  // namespace

Result<Translation> translate(Json& pod) {
  Translation translation;
  RATEIO_TRY(translate_limits(pod, translation));
  RATEIO_TRY(translate_kai_share(pod, translation));
  if (std::ranges::any_of(containers_of(pod), has_own_limit)) {
    RATEIO_TRY(translate_annotations(pod, translation));
  }
  translate_queue(pod, translation);
  return translation;
}

}  // namespace rateio::kube
