#include "telemetry/upstream_metrics.h"

#include <map>
#include <mutex>

#include "telemetry/families.h"

namespace rateio::telemetry {

struct UpstreamMetrics::State {
  FamilyMaker make;

  Family<Gauge>& up = make.gauge("rateio_upstream_up", "1 if the server can serve some model");
  Family<Gauge>& limit =
      make.gauge("rateio_upstream_concurrency_limit", "Requests that the server is given at once");
  Family<Gauge>& in_flight = make.gauge("rateio_upstream_in_flight", "Requests in the server");
  Family<Counter>& time = make.counter("rateio_upstream_seconds_total",
                                       "An upstream's time charged to a tenant, as estimated");
  Family<Counter>& setbacks = make.counter("rateio_upstream_setbacks_total",
                                           "Requests that came back with no answer, by reason");

  std::map<Gauge*, Family<Gauge>*> gauges;
  // Guards `payers` and their series.
  std::mutex mutex;
  std::map<std::tuple<ModelId, TenantId, const char*>, Counter*> payers;

  void forget(const Departed& gone) {
    const Removals removals = make.find(gone);
    const std::scoped_lock lock(mutex);
    payers.clear();
    for (const auto& remove : removals) remove();
  }
};

UpstreamMetrics::UpstreamMetrics(Metrics& metrics)
    : state_(std::make_unique<State>(FamilyMaker{metrics.registry()})) {
  metrics.on_departure(std::bind_front(&State::forget, state_.get()));
}

UpstreamMetrics::~UpstreamMetrics() = default;

void UpstreamMetrics::update(std::span<const Server> servers) {
  std::map<Gauge*, Family<Gauge>*> stale = std::exchange(state_->gauges, {});
  for (const Server& server : servers) {
    const auto set = [&](Family<Gauge>& family, double value) {
      Gauge& gauge = family.Add({{"upstream", server.upstream}, {"address", server.address}});
      gauge.Set(value);
      state_->gauges[&gauge] = &family;
      stale.erase(&gauge);
    };
    set(state_->up, server.is_up ? 1 : 0);
    set(state_->limit, server.limit);
    set(state_->in_flight, server.in_flight);
  }
  for (const auto& [gauge, family] : stale) family->Remove(gauge);
}

void UpstreamMetrics::charge(const Payer& payer, Duration time) {
  const std::scoped_lock lock(state_->mutex);
  Counter*& counter = state_->payers[{payer.model, payer.tenant, payer.upstream.data()}];
  if (counter == nullptr) {
    counter = &state_->time.Add({{"model", std::string(payer.model_name)},
                                 {"version", std::to_string(payer.version)},
                                 {"tenant", std::string(payer.tenant_name)},
                                 {"upstream", std::string(payer.upstream)}});
  }
  counter->Increment(to_seconds(time));
}

void UpstreamMetrics::count_setback(const std::string& upstream, const char* reason) {
  state_->setbacks.Add({{"upstream", upstream}, {"reason", reason}}).Increment();
}

}  // namespace rateio::telemetry
