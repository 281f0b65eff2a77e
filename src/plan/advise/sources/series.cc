#include "plan/advise/sources/series.h"

#include <algorithm>
#include <array>

#include "base/number.h"
#include "base/text.h"
#include "config/names.h"

namespace rateio::plan::advise::sources {
namespace {

using usage::promql::own_label;

constexpr double kMibInByte = 0x1p-20;

constexpr auto kMetrics = std::to_array<Metric>({
    {"DCGM_FI_DEV_GPU_UTIL", Tool::kDcgm, Measure::kCompute, 10},
    {"DCGM_FI_PROF_GR_ENGINE_ACTIVE", Tool::kDcgm, Measure::kEngine, 1000},
    {"DCGM_FI_DEV_FB_USED", Tool::kDcgm, Measure::kMemory},
    {"DCGM_FI_DEV_FB_FREE", Tool::kDcgm, Measure::kFree},
    {"DCGM_FI_DEV_FB_RESERVED", Tool::kDcgm, Measure::kReserved},
    {"DCGM_FI_DEV_FB_TOTAL", Tool::kDcgm, Measure::kTotal},
    {"rateio_pod_gpu_sm_utilization_ratio", Tool::kAgent, Measure::kCompute, 1000},
    {"rateio_pod_gpu_memory_used_bytes", Tool::kAgent, Measure::kMemory, kMibInByte},
    {"rateio_pod_gpu_memory_limit_bytes", Tool::kAgent, Measure::kMemoryLimit, kMibInByte},
    {"rateio_pod_gpu_compute_limit_ratio", Tool::kAgent, Measure::kComputeLimit, 1000},
    {"rateio_node_card_sm_utilization_ratio", Tool::kAgent, Measure::kCompute, 1000},
    {"rateio_node_card_memory_used_bytes", Tool::kAgent, Measure::kMemory, kMibInByte},
    {"rateio_node_card_memory_bytes", Tool::kAgent, Measure::kUsable, kMibInByte},
    {"rateio_node_card_info", Tool::kAgent},
    {"kube_pod_owner"},
    {"kube_replicaset_owner"},
    {"kube_job_owner"},
    {"kube_pod_container_resource_requests"},
});

// The first of these that has a value.
std::string label(const Labels& labels, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = labels.find(name);
    if (found != labels.end() && !found->second.empty()) return printable(found->second);
  }
  return "";
}

std::string own(const Labels& labels, const char* name) {
  return printable(own_label(labels, name));
}

std::string without_last_part(const std::string& pod) { return pod.substr(0, pod.rfind('-')); }

void note_owner(Owners& owners, std::string_view metric, const Labels& labels, double value) {
  const Holder holder{own(labels, "namespace"), own(labels, "pod"), own(labels, "container")};
  if (metric == "kube_pod_container_resource_requests") {
    owners.set_request(holder, label(labels, {"resource"}), value);
    return;
  }
  if (label(labels, {"owner_is_controller"}) == "false") return;
  Owners::Owner owned{"Pod", holder.pod};
  if (metric == "kube_replicaset_owner") owned = {"ReplicaSet", label(labels, {"replicaset"})};
  if (metric == "kube_job_owner") owned = {"Job", label(labels, {"job_name"})};
  owners.set_owner(holder.space, owned,
                   {label(labels, {"owner_kind"}), label(labels, {"owner_name"})});
}

Card card_of(Tool tool, const Labels& labels) {
  Card card{.id = label(labels, {"UUID", "uuid"})};
  if (tool == Tool::kAgent) {
    card.node = own(labels, "node");
    card.product = label(labels, {"product"});
    card.model = label(labels, {"model"});
    card.is_mig = label(labels, {"mig"}) == "true";
    return card;
  }
  card.node = label(labels, {"Hostname", "hostname"});
  // Off the host's network, the exporter may take its pod's name for the host's.
  if (card.node.empty() || card.node.contains("dcgm-exporter")) {
    card.node = label(labels, {"node", "kubernetes_node", "node_name", "instance", "Hostname"});
  }
  card.product = label(labels, {"modelName", "modelname"});
  card.is_mig = !label(labels, {"GPU_I_ID", "GPU_I_PROFILE"}).empty();
  const std::string index = label(labels, {"gpu"});
  if (const auto number = config::parse_digits(index); number && *number < 1024) {
    card.index = static_cast<uint32_t>(*number);
  }
  if (card.id.empty() && !index.empty()) card.id = card.node + "/" + index;
  return card;
}

// Prometheus labels each series with the pod that it scraped. A card's holder replaces those
// labels, or stands beside them as "exported_pod"; an idle card has only the exporter's.
void name_holder(Recorder& recorder, const Labels& labels, Subject& subject) {
  if (const std::string old = label(labels, {"pod_name"});
      !old.empty() && !labels.contains("exported_pod")) {
    if (old.contains("dcgm-exporter")) return;
    subject.space = label(labels, {"pod_namespace", "namespace"});
    subject.pod = old;
    subject.container = label(labels, {"container_name"});
    return;
  }
  const std::string pod = own(labels, "pod");
  if (pod.empty() || pod.contains("dcgm-exporter")) return;
  if (!labels.contains("exported_pod") && label(labels, {"container"}).contains("dcgm-exporter"))
    return;
  if (const std::string scraped = label(labels, {"pod"}); !scraped.empty() && scraped != pod) {
    recorder.exporters.emplace(label(labels, {"namespace"}), without_last_part(scraped));
  }
  subject.space = own(labels, "namespace");
  subject.pod = pod;
  subject.container = own(labels, "container");
}

}  // namespace

std::span<const Metric> known_metrics() { return kMetrics; }

const Metric* find_metric(std::string_view name) {
  const auto* found = std::ranges::find_if(kMetrics, [&](const Metric& metric) {
    return metric.name.size() == name.size() && equal_ignoring_case(metric.name, name);
  });
  return found == kMetrics.end() ? nullptr : found;
}

Result<Channel> open_series(Recorder& recorder, const Metric& metric, const Labels& labels,
                            double value) {
  if (!metric.tool) {
    note_owner(recorder.owners, metric.name, labels, value);
    return Channel();
  }
  for (const auto& [name, wanted] : recorder.terms.labels) {
    if (label(labels, {name}) != wanted) return Channel();
  }
  const Card card = card_of(*metric.tool, labels);
  if (card.id.empty()) {
    return fail(Code::kInvalid,
                "a series of {} has no label UUID, uuid or gpu to tell its card; save the metric "
                "as it is, not a sum or mean of it",
                metric.name);
  }
  Subject subject{.tool = *metric.tool,
                  .instance = label(labels, {"GPU_I_ID"}),
                  .profile = label(labels, {"GPU_I_PROFILE"})};
  subject.card = RATEIO_TRY(recorder.card(card));
  if (!metric.name.starts_with("rateio_node_")) name_holder(recorder, labels, subject);
  if (!subject.pod.empty() && labels.contains("owner_kind")) {
    note_owner(recorder.owners, "kube_pod_owner", labels, value);
  }
  // Some releases write a zero for each MIG instance, however busy.
  if (metric.tool == Tool::kDcgm && card.is_mig && metric.measure == Measure::kCompute) {
    return Channel();
  }
  Readings* readings = RATEIO_TRY(recorder.readings(subject));
  if (metric.measure == Measure::kMemoryLimit) readings->isolation = label(labels, {"isolation"});
  return Channel{readings, subject.card, metric.measure, metric.factor};
}

bool is_exporter(const Recorder& recorder, const Subject& subject) {
  return recorder.exporters.contains({subject.space, without_last_part(subject.pod)});
}

double epoch_seconds(double time) {
  for (int prefix = 0; prefix < 3 && time > 1e11; ++prefix) time /= 1000;
  return time;
}

std::optional<double> parse_number(std::string_view text) {
  // Most are whole, and those are read several times faster.
  if (const auto whole = parse_as<uint64_t>(text)) return static_cast<double>(*whole);
  return parse_as<double>(text.substr(text.starts_with('+') ? 1 : 0));
}

}  // namespace rateio::plan::advise::sources
