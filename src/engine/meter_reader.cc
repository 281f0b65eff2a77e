#include "engine/meter_reader.h"

#include <random>

#include "base/clock.h"
#include "config/billing.h"
#include "engine/engine.h"

namespace rateio::engine {
namespace {

// For this long after a request, its tenant shares the cost of the model's weights.
constexpr Duration kRecent = std::chrono::minutes(5);

int64_t first_page_id() {
  std::random_device random;
  return std::uniform_int_distribution<int64_t>(0, int64_t{1} << 62)(random);
}

std::vector<usage::Tariff> tariffs_of(const Catalog& catalog, Engine& engine) {
  const std::vector<device::Device>& devices = engine.devices();
  const config::Config& config = catalog.config();
  std::vector<usage::Tariff> tariffs;
  tariffs.reserve(devices.size());
  for (uint32_t id = 0; id < devices.size(); ++id) {
    tariffs.push_back({devices[id].name, config::price_of(config, DeviceId{id}),
                       config.billing->memory_weight, std::ssize(devices[id].lanes),
                       devices[id].budget});
  }
  for (size_t id = 0; id < config.tenants.size(); ++id) {
    const config::Tenant& tenant = config.tenants[id];
    if (!tenant.dedicated || tenant.is_retired) continue;
    for (const DeviceId device : catalog.edition().permits.tenants[id]) {
      tariffs[index_of(device)].owner = tenant.name;
    }
  }
  std::ranges::move(engine.forwarder().tariffs(), std::back_inserter(tariffs));
  return tariffs;
}

bool may_use(const Catalog& catalog, TenantId tenant, DeviceId device) {
  return std::ranges::contains(catalog.edition().permits.tenants[index_of(tenant)], device);
}

// The tenant for whom alone the weights are kept in memory, if there is one, and as which model.
std::optional<std::pair<TenantId, ModelId>> keeper_of(const Catalog& catalog,
                                                      const Occupancy::Weights& weights) {
  std::optional<std::pair<TenantId, ModelId>> found;
  for (const ModelId id : weights.models) {
    const config::Model& model = catalog.model(id);
    if (model.load == config::Model::Load::kOnDemand || catalog.is_dormant(id)) continue;
    const bool is_for_all = model.tenants.empty();
    const size_t count = is_for_all ? catalog.config().tenants.size() : model.tenants.size();
    for (uint32_t index = 0; index < count; ++index) {
      const std::optional<TenantId> named =
          is_for_all ? TenantId{index} : catalog.find_tenant(model.tenants[index]);
      if (!named) continue;
      const TenantId tenant = *named;
      if (catalog.tenant(tenant).is_retired || !may_use(catalog, tenant, weights.device)) continue;
      if (found && found->first != tenant) return std::nullopt;
      // A part is billed as the model that it belongs to.
      const std::string owner = model.name.substr(0, model.name.find('/'));
      found = {tenant, model.is_part
                           ? catalog.find(tenant, owner, std::to_string(model.version)).value_or(id)
                           : id};
    }
  }
  return found;
}

}  // namespace

MeterReader::MeterReader(Engine& engine)
    : engine_(engine),
      meter_(first_page_id(), tariffs_of(*engine.catalog(), engine)),
      metered_until_(now()) {}

void MeterReader::on_catalog(const std::shared_ptr<const Catalog>& catalog) {
  const std::scoped_lock lock(mutex_);
  catalog_ = catalog;
}

void MeterReader::tally(const Key& key, const usage::Use& use) {
  const std::scoped_lock lock(mutex_);
  uses_[key] += use;
}

// The model itself, and those whose flows have run on it.
std::set<ModelId> MeterReader::names_for(ModelId model) {
  const std::scoped_lock lock(mutex_);
  std::set<ModelId> names = callers_[model];
  names.insert(model);
  return names;
}

void MeterReader::on_ending(const Ending& ending) {
  if (ending.job != nullptr && ending.job->is_shadow) return;
  using enum telemetry::Outcome;
  const telemetry::Outcome outcome = ending.request.outcome;
  usage::Use use;
  if (outcome == kOk) {
    use.requests = 1;
  } else if (std::ranges::contains(std::array{kShed, kQueueFull, kOverQuota, kUnavailable},
                                   outcome)) {
    use.refused = 1;
  } else {
    use.failed = 1;
  }
  tally({ending.tenant, ending.model, ending.device, ending.upstream}, use);
}

void MeterReader::on_upstream_charge(const UpstreamCharge& charge) {
  tally({charge.tenant, charge.model, std::nullopt, charge.upstream},
        {.input_tokens = static_cast<int64_t>(charge.usage.prompt_tokens),
         .output_tokens = static_cast<int64_t>(charge.usage.completion_tokens),
         .device_time = charge.time});
}

void MeterReader::on_charge(const pool::Charge& charge) {
  tally({charge.tenant, charge.model, charge.device}, {.device_time = charge.device_time});
  if (charge.ran == charge.model) return;
  const std::scoped_lock lock(mutex_);
  callers_[charge.ran].insert(charge.model);
}

void MeterReader::on_tokens(const Job& job, DeviceId device, const telemetry::TokenCount& count) {
  if (job.is_shadow) return;
  tally({job.tenant, job.step.model, device},
        {.input_tokens = static_cast<int64_t>(count.input),
         .output_tokens = static_cast<int64_t>(count.output)});
}

usage::Item MeterReader::item_of(const Catalog& names, const Key& key) const {
  const config::Model& model = names.model(key.model);
  return {names.tenant(key.tenant).name, model.name, model.version,
          key.device ? engine_.devices()[index_of(*key.device)].name : std::string(key.upstream)};
}

std::vector<usage::Item> MeterReader::users_of(const Catalog& names,
                                               const Occupancy::Weights& weights) {
  std::set<usage::Item> users;
  std::set<ModelId> named;
  for (const ModelId model : weights.models) named.merge(names_for(model));
  for (const ModelId model : named) {
    for (const auto& [tenant, when] : last_uses_[model]) {
      if (!may_use(names, tenant, weights.device)) continue;
      users.insert(item_of(names, {tenant, model, weights.device}));
    }
  }
  if (!users.empty()) return {users.begin(), users.end()};
  const auto keeper = keeper_of(names, weights);
  if (!keeper) return {};
  return {item_of(names, {keeper->first, keeper->second, weights.device})};
}

usage::Holdings MeterReader::holdings_of(const Catalog& names, const Occupancy& occupancy) {
  usage::Holdings holdings;
  for (const Occupancy::Weights& weights : occupancy.weights) {
    usage::SharedWeights shared{weights.bytes, weights.cache, 0, {}, users_of(names, weights)};
    for (const telemetry::CacheUse& cache : occupancy.caches) {
      if (cache.device != weights.device || !std::ranges::contains(weights.models, cache.model)) {
        continue;
      }
      shared.cells += cache.cells;
      for (const auto& [tenant, held] : cache.by_tenant) {
        shared.cells_in_use[item_of(names, {tenant, cache.model, cache.device})] += held.cells;
      }
    }
    shared.add_to(holdings);
  }
  return holdings;
}

std::vector<usage::Page> MeterReader::read() {
  const Occupancy occupancy = engine_.occupancy();
  // Taken after that, the catalog has every id of the other two.
  std::unique_lock lock(mutex_);
  const std::map<Key, usage::Use> taken = std::exchange(uses_, {});
  const std::shared_ptr<const Catalog> names = catalog_;
  lock.unlock();
  const Time at = now();
  const usage::Meter::WallTime wall = std::chrono::system_clock::now();

  usage::Uses used;
  for (const auto& [key, use] : taken) {
    used[item_of(*names, key)] += use;
    // Device time alone may be a shadow's.
    if (key.device && use != usage::Use{.device_time = use.device_time}) {
      last_uses_[key.model][key.tenant] = at;
    }
  }
  for (auto& [model, tenants] : last_uses_) {
    std::erase_if(tenants, [&](const auto& last) { return at - last.second > kRecent; });
  }
  std::vector<usage::Tariff> tariffs = tariffs_of(*names, engine_);
  meter_.add_devices(tariffs);
  std::vector<usage::Page> pages = meter_.advance(wall, at - std::exchange(metered_until_, at),
                                                  used, holdings_of(*names, occupancy));
  meter_.set_tariffs(std::move(tariffs));
  return pages;
}

}  // namespace rateio::engine
