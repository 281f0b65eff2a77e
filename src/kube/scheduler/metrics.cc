#include "kube/scheduler/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

namespace rateio::kube {
namespace {

class Exposition {
 public:
  void begin(std::string name, std::string help) {
    const auto type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    families_.push_back({std::move(name), std::move(help), type});
  }

  void add(std::vector<prometheus::ClientMetric::Label> labels, auto value) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back(std::move(labels));
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void add_tenant_metrics(Exposition& out, const std::vector<TenantFigures>& tenants) {
  out.begin("rateio_cluster_allocated_cards", "Cards that a tenant's own pods hold");
  for (const TenantFigures& tenant : tenants) {
    for (const auto& [model, used] : tenant.used_by_model) {
      out.add({{"tenant", tenant.name}, {"model", model}}, used.cards());
    }
  }
  out.begin("rateio_cluster_guaranteed_cards", "Cards that a tenant can take back from borrowers");
  for (const TenantFigures& tenant : tenants)
    out.add({{"tenant", tenant.name}}, tenant.guarantee.cards());
  out.begin("rateio_cluster_waiting_pods", "Pods that are not yet bound");
  for (const TenantFigures& tenant : tenants) {
    for (size_t rank = 0; rank < kClassCount; ++rank) {
      out.add(
          {{"tenant", tenant.name}, {"class", std::string(to_string(static_cast<Class>(rank)))}},
          tenant.waiting_by_class[rank]);
    }
  }
  out.begin("rateio_cluster_unmet_cards", "Cards that waiting pods ask for within their limits");
  for (const TenantFigures& tenant : tenants)
    out.add({{"tenant", tenant.name}}, tenant.unmet.cards());
}

void add_model_metrics(Exposition& out, const std::vector<ModelFigures>& models) {
  const auto by_model = [&](const char* name, const char* help, const auto& value) {
    out.begin(name, help);
    for (const ModelFigures& model : models)
      out.add({{"model", model.model}}, std::invoke(value, model));
  };
  by_model("rateio_cluster_cards", "Cards on nodes that have opted in", &ModelFigures::cards);
  by_model("rateio_cluster_empty_cards", "Cards that a pod could get whole", &ModelFigures::empty);
  by_model("rateio_cluster_closed_cards", "Cards that are faulty, or whose node takes no pods",
           &ModelFigures::closed);
  by_model("rateio_cluster_scattered_cards", "The free parts of cards that are in use",
           [](const ModelFigures& model) { return model.scattered.cards(); });
}

}  // namespace

std::string write_metrics(Planner* planner, Time now) {
  Exposition out;
  const bool leads = planner && planner->is_ready() && planner->mirror().book();
  out.begin("rateio_cluster_leader", "1 on the replica that places pods");
  out.add({}, leads);
  if (!leads) return out.text();
  out.begin("rateio_cluster_card_seconds_total", "Card time of bound pods, in this term");
  for (const auto& [account, seconds] : planner->mirror().meter().read(now)) {
    out.add({{"tenant", account.tenant},
             {"namespace", account.space},
             {"model", account.model},
             {"class", std::string(to_string(account.rank))},
             {"pool", account.pool}},
            seconds);
  }
  add_tenant_metrics(out, count_tenants(planner->mirror()));
  add_model_metrics(out, count_models(planner->mirror()));
  out.begin("rateio_cluster_bindings_total", "Pods bound in this term");
  out.add({}, planner->bindings());
  out.begin("rateio_cluster_evictions_total", "Pods evicted in this term, by their tenant");
  for (const auto& [account, count] : planner->evictions()) {
    out.add({{"tenant", account.first}, {"cause", account.second}}, count);
  }
  return out.text();
}

}  // namespace rateio::kube
