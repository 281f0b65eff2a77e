#include "telemetry/metrics.h"

#include <prometheus/text_serializer.h>

#include <array>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "telemetry/families.h"
#include "telemetry/triton_metrics.h"

namespace rateio::telemetry {
namespace {

// In the order of Outcome.
constexpr auto kOutcomes =
    std::to_array<const char*>({"ok", "invalid", "failed", "shed", "queue_full", "over_quota",
                                "timeout", "cancelled", "unavailable"});
// In the order of Cause.
constexpr auto kCauses =
    std::to_array<const char*>({"own_load", "neighbour", "cold_load", "slow_run", "error"});

// A thousand tenants could make a million pairs. Past this many, new holders share one name, which
// no tenant can have.
constexpr size_t kMostWaitingPairs = 10'000;
constexpr const char* kOtherHolders = "*";

constexpr auto kRowsBuckets = std::to_array<double>({1, 2, 4, 8, 16, 32, 64, 128, 256, 1024});

struct Families {
  prometheus::Registry registry;

  FamilyMaker make{registry};

  Family<Counter>& requests = make.counter("rateio_requests_total", "Requests, by how they ended");
  Family<Gauge>& in_flight =
      make.gauge("rateio_requests_in_flight", "Requests that are waiting or running");
  Family<Histogram>& latency =
      make.histogram("rateio_request_duration_seconds", "From a request's arrival to its answer");
  Family<Histogram>& queue = make.histogram("rateio_queue_duration_seconds",
                                            "How long an answered request waited for its run");
  Family<Histogram>& batch =
      make.histogram("rateio_batch_size", "Rows in the run that answered a request");
  Family<Counter>& slo_requests =
      make.counter("rateio_slo_requests_total", "Requests that met or missed the model's SLO");
  Family<Counter>& misses =
      make.counter("rateio_slo_misses_total", "Requests that missed the SLO, by cause");
  Family<Counter>& waiting =
      make.counter("rateio_waiting_seconds_total",
                   "Time that a tenant's requests waited, by the tenant that held the device");
  Family<Counter>& over_quota =
      make.counter("rateio_quota_refusals_total", "Requests refused, by quota");
  Family<Counter>& overtaken = make.counter("rateio_overtaken_runs_total",
                                            "Times that a run made way for a quicker online one");
  Family<Counter>& class_time =
      make.counter("rateio_class_device_seconds_total", "Device time, by class");
  Family<Gauge>& attainment = make.gauge("rateio_slo_attainment_ratio",
                                         "The part of requests that met the SLO since start-up");
  Family<Counter>& device_time =
      make.counter("rateio_device_seconds_total", "Device time charged to a tenant");
  Family<Counter>& busy = make.counter("rateio_device_busy_seconds_total",
                                       "Time spent in runs, summed over a device's lanes");
  Family<Gauge>& lanes = make.gauge("rateio_device_lanes", "A device's cores, or 1 for a card");

  Family<Gauge>& slo = make.gauge("rateio_model_slo_seconds", "The model's SLO");
  Counter& unauthenticated =
      make.counter("rateio_unauthenticated_requests_total", "Requests with a missing or wrong key")
          .Add({});
  Family<Counter>& reloads = make.counter("rateio_config_reloads_total", "Reloads, by result");
  Counter& applied = reloads.Add({{"result", "applied"}});
  Counter& refused = reloads.Add({{"result", "refused"}});
  Gauge& is_stale =
      make.gauge("rateio_config_reload_refused", "1 if the latest reload was refused").Add({});
};

// The series of one model and tenant, resolved at the pair's first request.
struct Series {
  Series(Families& families, const Labels& labels, const Names& names)
      : in_flight(families.in_flight.Add(labels)),
        latency(add_histogram(families.latency, labels, kSecondsBuckets)),
        queue(add_histogram(families.queue, labels, kSecondsBuckets)),
        batch(add_histogram(families.batch, labels, kRowsBuckets)) {
    for (size_t i = 0; i < kOutcomes.size(); ++i) {
      requests[i] = &families.requests.Add(with(labels, "outcome", kOutcomes[i]));
    }
    for (const Names::Device& device : names.devices) {
      device_time.push_back(&families.device_time.Add(with(labels, "device", device.name)));
    }
  }

  void set_slo(Families& families, const Labels& labels, std::optional<Duration> model_slo) {
    slo = model_slo;
    if (!slo || met != nullptr) return;
    met = &families.slo_requests.Add(with(labels, "result", "met"));
    missed = &families.slo_requests.Add(with(labels, "result", "missed"));
    for (size_t i = 0; i < kCauses.size(); ++i) {
      misses[i] = &families.misses.Add(with(labels, "cause", kCauses[i]));
    }
    attainment = &families.attainment.Add(labels);
    if (met->Value() + missed->Value() == 0) attainment->Set(1);
  }

  void judge(const FinishedRequest& request) const {
    const std::optional<bool> was_met = request.met(slo);
    if (!was_met) return;
    if (*was_met) {
      met->Increment();
    } else {
      missed->Increment();
      misses[index_of(request.cause)]->Increment();
    }
    attainment->Set(met->Value() / (met->Value() + missed->Value()));
  }

  void count_success(const FinishedRequest& request) {
    latency.Observe(to_seconds(request.latency));
    queue.Observe(to_seconds(request.queue));
    batch.Observe(request.run_rows);
    tally_success(request);
  }

  void tally_success(const FinishedRequest& request) {
    statistics.rows += request.rows;
    statistics.success.add(request.latency);
    statistics.queue.add(request.queue);
    statistics.compute.add(request.compute);
    // A run's requests finish one after another.
    if (request.is_flow || std::exchange(last_run, request.run) != request.run) {
      // Only a request that ran alone has more rows, and clients choose those freely.
      statistics.runs[std::min(request.is_flow ? request.rows : request.run_rows, 4096U)].add(
          request.compute);
    }
  }

  std::array<Counter*, kOutcomes.size()> requests{};
  Gauge& in_flight;
  Histogram& latency;
  Histogram& queue;
  Histogram& batch;
  std::vector<Counter*> device_time;
  std::optional<Duration> slo;
  // Null without an SLO.
  Counter* met = nullptr;
  Counter* missed = nullptr;
  std::array<Counter*, kCauses.size()> misses{};
  Gauge* attainment = nullptr;
  Statistics statistics;
  std::optional<RunId> last_run;
  // Those in which it had the first answer, so that a run of several tenants counts once.
  uint64_t runs = 0;
};

uint64_t key_of(auto first, TenantId second) { return index_of(first) << 32 | index_of(second); }

}  // namespace

std::string_view to_string(Outcome outcome) { return kOutcomes[index_of(outcome)]; }
std::string_view to_string(Cause cause) { return kCauses[index_of(cause)]; }

std::optional<bool> FinishedRequest::met(std::optional<Duration> slo) const {
  if (!slo || !has_slo || outcome == Outcome::kInvalid) return std::nullopt;
  const bool in_time = first_token.value_or(latency) <= *slo;
  // A client that left before the deadline was not failed.
  const bool has_left = outcome == Outcome::kCancelled;
  if (has_left && in_time && !first_token) return std::nullopt;
  return (outcome == Outcome::kOk || has_left) && in_time;
}

struct Metrics::State {
  Names names;
  Families families;
  std::vector<Counter*> busy;
  std::vector<std::array<Counter*, kClassCount>> class_time;  // By device.

  TritonMetrics triton;

  // Guards these two, and keeps a name from coming back while its series go. Taken before `mutex`.
  std::mutex renaming;
  Departures departures;
  std::vector<std::function<void(const Departed&)>> followers;

  // Guards `names` and the rest.
  std::mutex mutex;
  std::optional<RunId> last_run;
  std::unordered_map<uint64_t, Series> pairs;
  std::unordered_map<uint64_t, Counter*> waiting;
  std::set<Gauge*> slos;
  std::map<std::pair<TenantId, std::string_view>, Counter*> over_quota;

  Labels labels(ModelId id) const { return labels_of(names.models[index_of(id)]); }

  Series& series(ModelId model, TenantId tenant) {
    const uint64_t key = key_of(model, tenant);
    if (const auto found = pairs.find(key); found != pairs.end()) return found->second;
    const Labels both = with(labels(model), "tenant", names.tenants[index_of(tenant)].name);
    Series& made = pairs.try_emplace(key, families, both, names).first->second;
    made.set_slo(families, both, names.models[index_of(model)].slo);
    return made;
  }

  void publish_slos() {
    std::set<Gauge*> stale = std::exchange(slos, {});
    for (const Names::Model& model : names.models) {
      if (!model.slo || model.is_retired) continue;
      Gauge& gauge = families.slo.Add(labels_of(model));
      gauge.Set(to_seconds(*model.slo));
      slos.insert(&gauge);
      stale.erase(&gauge);
    }
    for (Gauge* gauge : stale) families.slo.Remove(gauge);
  }

  std::vector<Subject> busy_subjects() {
    const std::scoped_lock lock(mutex);
    std::vector<Subject> found;
    for (const auto& [key, series] : pairs) {
      const Names::Model& model = names.models[key >> 32];
      const Names::Tenant& tenant = names.tenants[static_cast<uint32_t>(key)];
      if (!(model.has_left || tenant.has_left) || series.in_flight.Value() == 0) continue;
      found.push_back(Subject::of(model));
      found.push_back(Subject::of(tenant));
    }
    return found;
  }

  // Requires `renaming`.
  void forget_departed(Time now) {
    if (!departures.is_anyone_waiting()) return;
    const Departed gone = departures.take_due(busy_subjects(), now);
    if (gone.subjects.empty()) return;
    for (const auto& forget : followers) forget(gone);
    const Removals removals = families.make.find(gone);
    const auto is_gone = [&](const auto& list, uint64_t id) {
      return list[id].has_left && gone.has(list[id]);
    };
    const auto has_gone = [&](uint64_t key) {
      return is_gone(names.tenants, static_cast<uint32_t>(key));
    };
    const std::scoped_lock lock(mutex);
    std::erase_if(pairs, [&](const auto& pair) {
      return is_gone(names.models, pair.first >> 32) || has_gone(pair.first);
    });
    std::erase_if(waiting, [&](const auto& pair) {
      return has_gone(pair.first >> 32) || has_gone(pair.first);
    });
    over_quota.clear();
    for (const auto& remove : removals) remove();
  }
};

Metrics::Metrics(Names names) : state_(std::make_unique<State>(std::move(names))) {
  Families& families = state_->families;
  for (const Names::Device& device : state_->names.devices) {
    state_->busy.push_back(&families.busy.Add({{"device", device.name}}));
    auto& by_class = state_->class_time.emplace_back();
    for (size_t i = 0; i < kClassCount; ++i) {
      by_class[i] = &families.class_time.Add(
          {{"device", device.name},
           {"class", std::string(rateio::to_string(static_cast<Class>(i)))}});
    }
    families.lanes.Add({{"device", device.name}}).Set(static_cast<double>(device.lanes));
  }
  state_->publish_slos();
}

Metrics::~Metrics() = default;

void Metrics::rename(Names names, Time now) {
  const std::scoped_lock renaming(state_->renaming);
  state_->departures.follow(names, now);
  std::unique_lock lock(state_->mutex);
  state_->names = std::move(names);
  state_->publish_slos();
  for (auto& [key, series] : state_->pairs) {
    const Names::Model& model = state_->names.models[key >> 32];
    if (series.slo == model.slo) continue;
    const std::string& tenant = state_->names.tenants[static_cast<uint32_t>(key)].name;
    series.set_slo(state_->families, with(labels_of(model), "tenant", tenant), model.slo);
  }
  lock.unlock();
  state_->forget_departed(now);
}

void Metrics::on_departure(std::function<void(const Departed&)> forget) {
  const std::scoped_lock lock(state_->renaming);
  state_->followers.push_back(std::move(forget));
}

void Metrics::begin(ModelId model, TenantId tenant) {
  const std::scoped_lock lock(state_->mutex);
  state_->series(model, tenant).in_flight.Increment();
}

void Metrics::finish(ModelId model, TenantId tenant, const FinishedRequest& request) {
  const std::scoped_lock lock(state_->mutex);
  Series& series = state_->series(model, tenant);
  series.in_flight.Decrement();
  series.requests[static_cast<size_t>(request.outcome)]->Increment();
  series.judge(request);
  series.statistics.last_request = std::chrono::system_clock::now();
  if (request.outcome == Outcome::kOk) {
    series.count_success(request);
    if (request.is_flow || std::exchange(state_->last_run, request.run) != request.run)
      ++series.runs;
  } else {
    series.statistics.failure.add(request.latency);
  }
}

void Metrics::count_call(ModelId model, TenantId tenant, const FinishedRequest& call) {
  const std::scoped_lock lock(state_->mutex);
  Series& series = state_->series(model, tenant);
  series.statistics.last_request = std::chrono::system_clock::now();
  if (call.outcome == Outcome::kOk) {
    series.batch.Observe(call.run_rows);
    series.tally_success(call);
    if (std::exchange(state_->last_run, call.run) != call.run) ++series.runs;
  } else {
    series.statistics.failure.add(call.latency);
  }
}

void Metrics::charge(ModelId model, TenantId tenant, DeviceId device, Class work_class,
                     Duration device_time) {
  state_->class_time[index_of(device)][index_of(work_class)]->Increment(to_seconds(device_time));
  const std::scoped_lock lock(state_->mutex);
  state_->series(model, tenant).device_time[index_of(device)]->Increment(to_seconds(device_time));
}

void Metrics::add_waiting(TenantId tenant, TenantId holder, Duration time) {
  const std::scoped_lock lock(state_->mutex);
  Counter*& counter = state_->waiting[key_of(tenant, holder)];
  if (counter == nullptr) {
    const std::vector<Names::Tenant>& names = state_->names.tenants;
    const bool has_room = state_->waiting.size() <= kMostWaitingPairs || tenant == holder;
    counter = &state_->families.waiting.Add(
        {{"tenant", names[index_of(tenant)].name},
         {"holder", has_room ? names[index_of(holder)].name : kOtherHolders}});
  }
  counter->Increment(to_seconds(time));
}

void Metrics::count_over_quota(TenantId tenant, std::string_view quota) {
  const std::scoped_lock lock(state_->mutex);
  Counter*& counter = state_->over_quota[{tenant, quota}];
  if (counter == nullptr) {
    counter = &state_->families.over_quota.Add(
        {{"tenant", state_->names.tenants[index_of(tenant)].name}, {"quota", std::string(quota)}});
  }
  counter->Increment();
}

void Metrics::count_overtaken(ModelId model) {
  const std::scoped_lock lock(state_->mutex);
  state_->families.overtaken.Add(state_->labels(model)).Increment();
}

void Metrics::add_busy_time(DeviceId device, Duration time) {
  state_->busy[index_of(device)]->Increment(to_seconds(time));
}

void Metrics::count_unauthenticated() { state_->families.unauthenticated.Increment(); }

void Metrics::count_reload(bool succeeded) {
  (succeeded ? state_->families.applied : state_->families.refused).Increment();
  state_->families.is_stale.Set(succeeded ? 0 : 1);
}

prometheus::Registry& Metrics::registry() { return state_->families.registry; }

Statistics Metrics::statistics(ModelId model, TenantId tenant) const {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->pairs.find(key_of(model, tenant));
  return found == state_->pairs.end() ? Statistics{} : found->second.statistics;
}

std::string Metrics::scrape(const std::map<ModelId, uint64_t>& waiting, Time now) {
  TritonMetrics::Models models;
  std::unique_lock lock(state_->mutex);
  const auto version = [&](size_t id) {
    const Names::Model& model = state_->names.models[id];
    return std::pair(model.name, std::to_string(model.version));
  };
  for (const auto& [id, count] : waiting) models[version(index_of(id))].waiting += count;
  for (const auto& [key, series] : state_->pairs) {
    const auto found = models.find(version(key >> 32));
    if (found == models.end()) continue;
    TritonMetrics::Totals& totals = found->second;
    totals.rows += series.statistics.rows;
    totals.runs += series.runs;
    totals.success.count += series.statistics.success.count;
    totals.success.time += series.statistics.success.time;
    totals.queue += series.statistics.queue.time;
    totals.compute += series.statistics.compute.time;
  }
  lock.unlock();
  const std::vector<prometheus::MetricFamily> own = state_->families.registry.Collect();
  {
    const std::scoped_lock renaming(state_->renaming);
    state_->forget_departed(now);
  }
  return prometheus::TextSerializer().Serialize(own) + state_->triton.scrape(models, own);
}

}  // namespace rateio::telemetry
