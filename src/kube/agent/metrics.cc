#include "kube/agent/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::kube::agent {
namespace {

using SeriesLabels = std::vector<prometheus::ClientMetric::Label>;

SeriesLabels operator+(SeriesLabels labels, const SeriesLabels& more) {
  labels.insert(labels.end(), more.begin(), more.end());
  return labels;
}

class Sheet {
 public:
  // What is not known has no series. Values with the same labels add up.
  void put(const std::string& name, const char* help, const SeriesLabels& labels,
           std::optional<double> value) {
    if (!value) return;
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      using enum prometheus::MetricType;
      family = families_.insert(family, {name, help, name.ends_with("_total") ? Counter : Gauge});
    }
    auto series = std::ranges::find(family->metric, labels, &prometheus::ClientMetric::label);
    if (series == family->metric.end()) series = family->metric.insert(series, {labels});
    series->counter.value = series->gauge.value += *value;
  }

  void put_bytes(const std::string& name, const char* help, const SeriesLabels& labels,
                 std::optional<Bytes> size) {
    if (size) put(name, help, labels, static_cast<double>(size->count));
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

SeriesLabels pod_labels(const LocalPod& pod, const LocalContainer* container) {
  return {
      {"namespace", pod.space}, {"pod", pod.name}, {"container", container ? container->name : ""}};
}

void put_pod_use(Sheet& sheet, const SeriesLabels& labels, const Use& use) {
  sheet.put_bytes("rateio_pod_gpu_memory_used_bytes", "What a container's processes hold of a card",
                  labels, use.memory);
  sheet.put("rateio_pod_gpu_sm_utilization_ratio",
            "The part of the time in which a container's kernels ran", labels, use.sm);
}

void put_uses(Sheet& sheet, const SeriesLabels& card, std::span<const Use> uses, bool reports) {
  double foreign = 0;
  std::optional<Bytes> unknown = Bytes();
  for (const Use& use : uses) {
    if (use.kind == Use::Kind::kForeign) foreign += static_cast<double>(use.pids.size());
    if (use.kind == Use::Kind::kUnknown) unknown = use.memory;
    if (use.pod == nullptr) continue;
    const SeriesLabels labels = card + pod_labels(*use.pod, use.container);
    put_pod_use(sheet, labels, use);
    if (!reports || use.kind != Use::Kind::kForeign) continue;
    sheet.put("rateio_pod_gpu_foreign_processes", "A container's processes on what is not its own",
              labels, use.pids.size());
  }
  sheet.put_bytes("rateio_node_card_unattributed_memory_bytes",
                  "Held by processes whose cgroup could not be read", card, unknown);
  if (!reports) return;
  sheet.put("rateio_node_card_foreign_processes", "Processes of no assignment", card, foreign);
}

void put_grants(Sheet& sheet, const SeriesLabels& card, const device::Board& board,
                std::span<const Use> uses, const Pods& pods) {
  for (const auto& [pod, container, grant] : tenancies_of(pods)) {
    if (grant->uuid != board.card.uuid) continue;
    const SeriesLabels labels = card + pod_labels(*pod, container);
    const SeriesLabels limit =
        labels + SeriesLabels{{"isolation", std::string(to_string(grant->isolation))}};
    sheet.put_bytes("rateio_pod_gpu_memory_limit_bytes", "What a container was given of a card",
                    limit, mebibytes(grant->mib));
    sheet.put("rateio_pod_gpu_compute_limit_ratio", "The part of a card's compute set aside for it",
              limit, grant->percent / 100.0);
    // It is idle only if no process can be its own.
    if (board.knows_processes && std::ranges::none_of(uses, [&](const Use& use) {
          return use.kind == Use::Kind::kUnknown ||
                 (use.pod == pod && (use.container == nullptr || use.container == container));
        })) {
      put_pod_use(sheet, labels, Use());
    }
  }
}

void put_card(Sheet& sheet, const Figures& figures, const CardReport& card) {
  const SeriesLabels labels{{"node", figures.node}, {"uuid", card.uuid}, {"model", card.model}};
  sheet.put("rateio_node_card_healthy", "0 while a card has a problem", labels,
            card.problem.empty());
  sheet.put_bytes("rateio_node_card_memory_bytes", "Memory that can be given out", labels,
                  mebibytes(card.mib));
  for (const auto& [key, count] : figures.survey.xids()) {
    if (key.first != card.uuid) continue;
    sheet.put("rateio_node_card_xids_total", "Xid errors, also those of applications",
              labels + SeriesLabels{{"xid", std::to_string(key.second)}}, count);
  }
  const device::Board* board = figures.survey.find(card.uuid);
  if (board == nullptr) return;
  sheet.put("rateio_node_card_info", "What the card is; always 1",
            labels + SeriesLabels{{"product", printable(board->card.product)},
                                  {"driver", printable(figures.inventory.driver)},
                                  {"mig", board->is_mig ? "true" : "false"}},
            1);
  sheet.put_bytes("rateio_node_card_memory_used_bytes", "Memory that all processes hold", labels,
                  board->reading.used);
  sheet.put("rateio_node_card_sm_utilization_ratio",
            "The part of the time in which a kernel of any process ran", labels,
            board->reading.utilisation);
  sheet.put("rateio_node_card_power_watts", "What the board draws", labels, board->reading.watts);
  if (board->is_mig) {
    sheet.put("rateio_node_card_mig_instances", "GPU instances, whoever cut them", labels,
              board->instances.size());
  }
  const std::vector<Use>& uses = figures.uses.at(card.uuid);
  if (board->knows_processes) put_uses(sheet, labels, uses, figures.reports);
  if (!figures.reports) return;
  put_grants(sheet, labels, *board, uses, figures.pods);
  sheet.put_bytes("rateio_node_card_foreign_memory_bytes",
                  "Memory that the scheduler is told not to give out", labels,
                  mebibytes(card.foreign_mib));
  sheet.put("rateio_node_card_foreign_slices",
            "Memory slices that the scheduler is told not to cut", labels,
            std::popcount(card.foreign_slices));
  if (const auto mps = figures.mps_problems.find(card.uuid); mps != figures.mps_problems.end()) {
    sheet.put("rateio_node_card_mps_up", "1 while the card's MPS daemon answers", labels,
              mps->second.empty());
  }
}

}  // namespace

std::string render_metrics(const Figures& figures) {
  Sheet sheet;
  const SeriesLabels node{{"node", figures.node}};
  sheet.put("rateio_agent_serving", "1 while the node takes new pods", node,
            figures.inventory.refusal.empty());
  sheet.put("rateio_agent_evictions_total", "Pods that the agent has evicted", node,
            figures.evictions);
  sheet.put("rateio_agent_refused_starts_total", "Times that it kept a container from starting",
            node, figures.refused_starts);
  for (const CardReport& card : figures.inventory.cards) put_card(sheet, figures, card);
  return sheet.text();
}

}  // namespace rateio::kube::agent
