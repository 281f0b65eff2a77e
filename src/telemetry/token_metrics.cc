#include "telemetry/token_metrics.h"

#include <mutex>

#include "telemetry/families.h"

namespace rateio::telemetry {
namespace {

struct TokenSeries {
  Counter& input;
  Counter& cached;
  Counter& output;
  Histogram& first_token;
  Histogram& next_token;
  // Null until a token has an SLO.
  Counter* met = nullptr;
  Counter* missed = nullptr;
};

}  // namespace

struct TokenMetrics::State {
  FamilyMaker make;
  Names names;

  Family<Counter>& tokens = make.counter("rateio_tokens_total", "Tokens read and written");
  Family<Counter>& cached =
      make.counter("rateio_cached_tokens_total", "Input tokens that were not computed again");
  Family<Histogram>& first_token =
      make.histogram("rateio_first_token_seconds", "From a request's arrival to its first token");
  Family<Histogram>& next_token =
      make.histogram("rateio_next_token_seconds", "From a token to its sequence's next");
  Family<Counter>& slo_tokens =
      make.counter("rateio_slo_tokens_total", "Tokens that met or missed the next-token SLO");
  Family<Counter>& displaced =
      make.counter("rateio_displaced_sequences_total", "Sequences put out of a KV cache");
  Family<Gauge>& capacity = make.gauge("rateio_kv_cache_capacity_cells", "The size of a KV cache");
  Family<Gauge>& cells = make.gauge("rateio_kv_cache_cells", "Cells of live sequences");
  Family<Gauge>& sequences = make.gauge("rateio_kv_cache_sequences", "Sequences in a KV cache");
  Family<Gauge>& parked =
      make.gauge("rateio_kv_cache_parked_bytes", "Host memory of parked sequences");

  // Guards `names` and the maps.
  std::mutex mutex;
  std::map<std::pair<ModelId, TenantId>, TokenSeries> pairs;
  std::map<std::pair<Family<Gauge>*, Labels>, double> gauges;

  Labels labels(ModelId model) const { return labels_of(names.models[index_of(model)]); }
  Labels labels(ModelId model, TenantId tenant) const {
    return with(labels(model), "tenant", names.tenants[index_of(tenant)].name);
  }

  TokenSeries& series(ModelId model, TenantId tenant) {
    if (const auto found = pairs.find({model, tenant}); found != pairs.end()) return found->second;
    const Labels both = labels(model, tenant);
    const TokenSeries made{tokens.Add(with(both, "kind", "input")), cached.Add(both),
                           tokens.Add(with(both, "kind", "output")),
                           add_histogram(first_token, both, kSecondsBuckets),
                           add_histogram(next_token, both, kSecondsBuckets)};
    return pairs.emplace(std::pair(model, tenant), made).first->second;
  }

  void forget(const Departed& gone) {
    const Removals removals = make.find(gone);
    const std::scoped_lock lock(mutex);
    pairs.clear();
    std::erase_if(gauges, [&](const auto& gauge) { return gone.are_in(gauge.first.second); });
    for (const auto& remove : removals) remove();
  }
};

TokenMetrics::TokenMetrics(Metrics& metrics, Names names)
    : state_(std::make_unique<State>(FamilyMaker{metrics.registry()}, std::move(names))) {
  metrics.on_departure(std::bind_front(&State::forget, state_.get()));
}

TokenMetrics::~TokenMetrics() = default;

void TokenMetrics::rename(Names names) {
  const std::scoped_lock lock(state_->mutex);
  state_->names = std::move(names);
}

void TokenMetrics::count(ModelId model, TenantId tenant, const TokenCount& count) {
  const std::scoped_lock lock(state_->mutex);
  TokenSeries& series = state_->series(model, tenant);
  series.input.Increment(static_cast<double>(count.input));
  series.cached.Increment(static_cast<double>(count.cached));
  series.output.Increment(static_cast<double>(count.output));
  if (count.first_token) series.first_token.Observe(to_seconds(*count.first_token));
  if (!count.gap) return;
  series.next_token.Observe(to_seconds(*count.gap));
  if (!count.next_token_slo) return;
  if (series.met == nullptr) {
    series.met = &state_->slo_tokens.Add(with(state_->labels(model, tenant), "result", "met"));
    series.missed =
        &state_->slo_tokens.Add(with(state_->labels(model, tenant), "result", "missed"));
  }
  (*count.gap <= *count.next_token_slo ? series.met : series.missed)->Increment();
}

void TokenMetrics::count_displaced(ModelId model, size_t parked, size_t dropped) {
  const std::scoped_lock lock(state_->mutex);
  const Labels labels = state_->labels(model);
  state_->displaced.Add(with(labels, "how", "parked")).Increment(static_cast<double>(parked));
  state_->displaced.Add(with(labels, "how", "dropped")).Increment(static_cast<double>(dropped));
}

void TokenMetrics::update(std::span<const CacheUse> uses) {
  const std::scoped_lock lock(state_->mutex);
  auto& values = state_->gauges;
  for (auto& [gauge, value] : values) value = 0;
  for (const CacheUse& use : uses) {
    const std::string& device = state_->names.devices[index_of(use.device)].name;
    const Labels copy = with(state_->labels(use.model), "device", device);
    values[{&state_->capacity, copy}] += static_cast<double>(use.cells);
    values[{&state_->parked, copy}] += static_cast<double>(use.parked.count);
    for (const auto& [tenant, held] : use.by_tenant) {
      const Labels own = with(state_->labels(use.model, tenant), "device", device);
      values[{&state_->cells, own}] += static_cast<double>(held.cells);
      values[{&state_->sequences, own}] += held.sequences;
    }
  }
  for (const auto& [gauge, value] : values) gauge.first->Add(gauge.second).Set(value);
}

}  // namespace rateio::telemetry
