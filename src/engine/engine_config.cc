// The engine's side of the config: the first, those that replace it, and who is told of them.
#include "base/clock.h"
#include "engine/engine.h"
#include "engine/entries.h"
#include "engine/settings.h"

namespace rateio::engine {
namespace {

std::shared_ptr<const Catalog> first_catalog(config::Config config, const Permits& permits,
                                             std::span<const device::Device> devices) {
  std::vector<WeightsId> weights = identify_weights(config, devices);
  return std::make_shared<const Catalog>(
      std::make_shared<const Edition>(std::move(config), permits, std::move(weights)));
}

std::shared_ptr<const Edition> edition_of(const std::shared_ptr<const Catalog>& catalog) {
  return {catalog, &catalog->edition()};
}

}  // namespace

Engine::Engine(config::Config config, const std::vector<device::Device>& devices,
               const Permits& permits, const Workers::Factory& make_worker)
    : published_(first_catalog(std::move(config), permits, devices)),
      devices_(devices),
      metrics_(names_of(catalog()->config(), devices)),
      memory_metrics_(metrics_, names_of(catalog()->config(), devices)),
      token_metrics_(metrics_, names_of(catalog()->config(), devices)),
      inferences_(devices.size()),
      catalog_(catalog()),
      models_(catalog_->config().models.size()),
      is_lost_(devices.size()),
      workers_(devices, make_worker, [this](Workers::Sandbox from, Report report) {
        std::visit([&](auto& message) { on_report(from, std::move(message)); }, report);
      }) {
  for (uint32_t id = 0; id < devices.size(); ++id) {
    lane_devices_.insert(lane_devices_.end(), devices[id].lanes.size(), DeviceId{id});
  }
  workers_.follow(edition_of(catalog_));
}

void Engine::observe(Observer& observer) {
  const std::scoped_lock lock(mutex_);
  observers_.push_back(&observer);
  observer.on_catalog(catalog_);
}

void Engine::start(std::function<void(Census)> on_started) {
  std::unique_lock lock(mutex_);
  on_started_ = std::move(on_started);
  timer_ = std::thread([this] { keep_time(); });
  configure_pool();
  decide(std::move(lock));
}

void Engine::configure_pool() {
  pool_.handle(settings_of(*catalog_, devices_), now());
  forwarder_.follow(catalog_);
}

void Engine::install(Edition edition, const Edition* coming) {
  // Held to the end, so that it is not freed under the lock.
  const std::shared_ptr<const Catalog> before = catalog();
  const auto next = std::make_shared<const Catalog>(
      std::make_shared<const Edition>(std::move(edition)), before.get());
  const telemetry::Names names = names_of(next->config(), devices_);
  workers_.follow(coming != nullptr ? std::make_shared<const Edition>(*coming) : edition_of(next));
  memory_metrics_.rename(names);
  token_metrics_.rename(names);
  metrics_.rename(names, now());

  std::unique_lock lock(mutex_);
  catalog_ = next;
  models_.resize(next->config().models.size());
  for (Observer* observer : observers_) observer->on_catalog(next);
  configure_pool();
  published_ = next;
  decide(std::move(lock));
}

void Engine::follow_splits() {
  std::unique_lock lock(mutex_);
  if (!on_started_ || stopped_) return;
  configure_pool();
  decide(std::move(lock));
}

bool Engine::has_retired_work() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(pending_ | std::views::values, [&](const Pending& pending) {
    if (pending.course) return calls_retired(pending);
    return !pending.device &&
           catalog_->model(pending.job.step.model).standing == config::Model::Standing::kRetired;
  });
}

std::vector<pool::Footprint> Engine::footprints() {
  const std::scoped_lock lock(mutex_);
  std::vector<pool::Footprint> sizes;
  sizes.reserve(models_.size());
  for (const Model& model : models_) sizes.push_back(model.footprint);
  return sizes;
}

Occupancy Engine::occupancy() {
  const std::scoped_lock lock(mutex_);
  Occupancy found{.catalog = catalog_, .devices = std::vector<Occupancy::Device>(devices_.size())};
  if (!on_started_) return found;
  const pool::MemoryLedger& ledger = pool_.residency().ledger();
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    const DeviceId id{index};
    found.devices[index] = {ledger.limit(id), ledger.of(id).loading, ledger.of(id).working,
                            ledger.others(id), is_lost_[index]};
  }
  pool_.residency().for_each_holding([&](DeviceId device, const pool::MemoryLedger::Entry& entry,
                                         const std::vector<ModelId>& models) {
    found.weights.push_back({device, models, entry.holder, entry.weights, entry.cache});
  });
  found.caches = cache_use();
  for (const auto& [id, run] : runs_) {
    for (const pool::StartRun::Member& step : run.steps) {
      const auto pending = pending_.find(step.request);
      if (pending == pending_.end()) continue;
      found.runs.push_back({id, run.device, run.lanes.size(), pending->second.job.tenant});
      break;
    }
  }
  return found;
}

}  // namespace rateio::engine
