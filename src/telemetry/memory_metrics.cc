#include "telemetry/memory_metrics.h"

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "telemetry/families.h"

namespace rateio::telemetry {

struct MemoryMetrics::State {
  FamilyMaker make;
  std::atomic<std::shared_ptr<const Names>> names;
  // Shared by whoever is using a series. It guards `forgotten`, whose gauges are not made again.
  std::shared_mutex removing;
  Departed forgotten;

  Family<Gauge>& ready = make.gauge("rateio_model_ready", "1 if the model takes requests");
  Family<Gauge>& copies = make.gauge("rateio_model_copies", "Copies of the model on a device");
  Family<Gauge>& max_batch =
      make.gauge("rateio_model_max_batch", "The most rows that share a run; 1 if unbatched");
  Family<Gauge>& weights =
      make.gauge("rateio_model_weights_bytes", "What a copy took when it was last loaded");
  Family<Counter>& loads = make.counter("rateio_model_loads_total", "Loads, by where from");
  Family<Counter>& load_time =
      make.counter("rateio_model_load_seconds_total", "Time spent loading, by where from");
  Family<Counter>& unloads = make.counter("rateio_model_unloads_total", "Unloads, by reason");
  Family<Counter>& failures =
      make.counter("rateio_model_load_failures_total", "Loads that failed or could not begin");
  Family<Counter>& out_of_memory =
      make.counter("rateio_out_of_memory_runs_total", "Runs stopped for want of memory");
  Family<Counter>& restarts =
      make.counter("rateio_sandbox_restarts_total", "Times that a worker process was lost");
  Family<Gauge>& budget =
      make.gauge("rateio_device_memory_budget_bytes", "What models may take of a device now");
  Family<Gauge>& device_memory = make.gauge("rateio_device_memory_bytes", "Memory held, by use");
  Family<Gauge>& tenant_memory =
      make.gauge("rateio_tenant_memory_bytes", "Memory that counts against a tenant's quota");
  Gauge& parked =
      make.gauge("rateio_parked_memory_bytes", "Host memory of models taken off a card").Add({});

  // An encoder's part is named NAME/PART.
  Labels labels(ModelId model) const {
    Labels own = labels_of(names.load()->models[index_of(model)]);
    std::string& name = own["model"];
    if (const size_t slash = name.find('/'); slash != std::string::npos) {
      own["part"] = name.substr(slash + 1);
      name.resize(slash);
    }
    return own;
  }
  Labels labels(ModelId model, DeviceId device) const {
    return with(labels(model), "device", names.load()->devices[index_of(device)].name);
  }

  bool is_forgotten(const auto& own) const { return own.has_left && forgotten.has(own); }

  void forget(const Departed& gone) {
    // An update could make their gauges again between the search and the removal.
    std::unique_lock lock(removing);
    forgotten.subjects.insert(gone.subjects.begin(), gone.subjects.end());
    lock.unlock();
    const Removals removals = make.find(gone);
    lock.lock();
    for (const auto& remove : removals) remove();
  }
};

MemoryMetrics::MemoryMetrics(Metrics& metrics, Names names)
    : state_(std::make_unique<State>(FamilyMaker{metrics.registry()})) {
  rename(std::move(names));
  metrics.on_departure(std::bind_front(&State::forget, state_.get()));
}

MemoryMetrics::~MemoryMetrics() = default;

void MemoryMetrics::rename(Names names) {
  const std::scoped_lock lock(state_->removing);
  const auto welcome = [&](const auto& list) {
    for (const auto& each : list) {
      if (!each.has_left) state_->forgotten.subjects.erase(Subject::of(each));
    }
  };
  welcome(names.models);
  welcome(names.tenants);
  state_->names = std::make_shared<const Names>(std::move(names));
}

void MemoryMetrics::count_load(ModelId model, DeviceId device, const char* from, Duration took,
                               Bytes weights, uint32_t max_batch) {
  const std::shared_lock lock(state_->removing);
  const Labels by_source = with(state_->labels(model), "from", from);
  state_->loads.Add(by_source).Increment();
  state_->load_time.Add(by_source).Increment(to_seconds(took));
  state_->copies.Add(state_->labels(model, device)).Increment();
  state_->weights.Add(state_->labels(model, device)).Set(static_cast<double>(weights.count));
  state_->max_batch.Add(state_->labels(model)).Set(max_batch);
}

void MemoryMetrics::count_unload(ModelId model, DeviceId device, const char* reason) {
  const std::shared_lock lock(state_->removing);
  state_->unloads.Add(with(state_->labels(model), "reason", reason)).Increment();
  // It starts from 0 if the copy has outlasted its series.
  Gauge& copies = state_->copies.Add(state_->labels(model, device));
  if (copies.Value() > 0) copies.Decrement();
}

void MemoryMetrics::count_failure(ModelId model) {
  const std::shared_lock lock(state_->removing);
  state_->failures.Add(state_->labels(model)).Increment();
}

void MemoryMetrics::count_out_of_memory(ModelId model) {
  const std::shared_lock lock(state_->removing);
  state_->out_of_memory.Add(state_->labels(model)).Increment();
}

void MemoryMetrics::count_restart(TenantId tenant) {
  const std::shared_lock lock(state_->removing);
  state_->restarts.Add({{"tenant", state_->names.load()->tenants[index_of(tenant)].name}})
      .Increment();
}

void MemoryMetrics::count_restart(ModelId model) {
  const std::shared_lock lock(state_->removing);
  state_->restarts.Add(state_->labels(model)).Increment();
}

void MemoryMetrics::update(const MemoryUse& use) {
  const std::shared_lock lock(state_->removing);
  const std::shared_ptr<const Names> names = state_->names;
  const auto set = [](Gauge& gauge, Bytes bytes) { gauge.Set(static_cast<double>(bytes.count)); };
  for (size_t id = 0; id < use.devices.size(); ++id) {
    const MemoryUse::Device& device = use.devices[id];
    const Labels labels{{"device", names->devices[id].name}};
    set(state_->budget.Add(labels), device.budget);
    for (const auto& [name, bytes] :
         {std::pair("weights", device.weights), std::pair("loading", device.loading),
          std::pair("working", device.working), std::pair("others", device.others)}) {
      set(state_->device_memory.Add(with(labels, "use", name)), bytes);
    }
  }
  for (size_t id = 0; id < use.tenants.size(); ++id) {
    if (state_->is_forgotten(names->tenants[id])) continue;
    set(state_->tenant_memory.Add({{"tenant", names->tenants[id].name}}), use.tenants[id]);
  }
  set(state_->parked, use.parked);
  std::map<Gauge*, bool> ready;
  for (uint32_t id = 0; id < use.is_ready.size(); ++id) {
    // Only an encoder's parts have a slash, and no client can ask for those.
    if (names->models[id].name.contains('/') || state_->is_forgotten(names->models[id])) continue;
    ready[&state_->ready.Add(state_->labels(ModelId{id}))] |= use.is_ready[id];
  }
  for (const auto& [gauge, is_ready] : ready) gauge->Set(is_ready ? 1 : 0);
}

}  // namespace rateio::telemetry
