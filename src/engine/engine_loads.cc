// The engine's side of residency: it has models inspected, loaded and unloaded, and tells the pool,
// the catalog and the operator what came of it.
#include <fmt/format.h>

#include "base/clock.h"
#include "base/text.h"
#include "engine/engine.h"
#include "engine/entries.h"
#include "engine/outcomes.h"
#include "engine/text/parts.h"

namespace rateio::engine {
namespace {

// In the order of LoadedFrom, and of pool::Withdrawn::Reason.
constexpr auto kSources = std::to_array<const char*>({"file", "cache", "host", "shared_weights"});
constexpr auto kReasons = std::to_array<const char*>({"evicted", "quota", "idle", "lost"});

std::string describe_batching(const ServedModel& served) {
  if (const auto& traits = served.language) {
    return fmt::format("up to {} sequences of up to {} tokens, and {} tokens in all",
                       traits->sequences, traits->context, traits->cells);
  }
  return (served.unbatched_because ? "unbatched: " + *served.unbatched_because
                                   : "in batches of up to " + std::to_string(served.max_batch)) +
         (served.recipe ? "; it " + describe(*served.recipe) : "");
}

}  // namespace

void Engine::carry_out(const pool::InspectModel& action, Outbox& outbox) {
  outbox.inspections.push_back(action);
}

void Engine::inspect(pool::InspectModel action) {
  const ModelId id = action.model;
  Space space{std::move(action.room)};
  const std::shared_ptr<const Catalog> catalog = published_;
  const std::vector<std::vector<DeviceId>>& wings = catalog->edition().permits.wings;
  if (index_of(id) < wings.size()) space.wings = wings[index_of(id)];
  inspections_.start([this, catalog, devices = devices_, id, space = std::move(space),
                      stop = stopping_.get_token()]() -> Errands::Ending {
    const config::Config& config = catalog->config();
    const config::Model& model = catalog->model(id);
    Result<Inspection> found;
    try {
      found =
          engine::inspect(model, devices, config.hub_cache, cache_for(config, model), stop, space);
    } catch (const std::bad_alloc&) {
      found = fail(Code::kInternal, "the server ran out of memory");
    }
    return [this, id, found = std::move(found)]() mutable { on_inspected(id, std::move(found)); };
  });
}

void Engine::on_inspected(ModelId id, Result<Inspection> inspection) {
  std::unique_lock lock(mutex_);
  Outbox outbox;
  pool::Inspected event{id};
  if (inspection) {
    models_[index_of(id)].files = std::move(inspection->files);
    models_[index_of(id)].layouts = std::move(inspection->layouts);
    event.footprints = std::move(inspection->footprints);
  } else {
    note_failure(id, std::nullopt, inspection.error().message, outbox);
  }
  pool_.handle(std::move(event), now());
  decide(std::move(lock), std::move(outbox));
}

void Engine::carry_out(const pool::LoadModel& action, Outbox& outbox) {
  const config::Model& model = catalog_->model(action.model);
  const Model& known = models_[index_of(action.model)];
  LoadOrder order{action.model, action.device, action.weights,
                  model,        known.files,   action.allowance};
  if (!known.layouts.empty()) order.layout = known.layouts[index_of(action.device)];
  outbox.orders.emplace_back(host_of(model), std::move(order));
}

void Engine::carry_out(const pool::LoadTimedOut& action, Outbox& outbox) {
  note_failure(
      action.model, action.device,
      "it did not load within " + to_string(catalog_->config().load_timeout) + " (loading.timeout)",
      outbox);
  if (!action.device) return;
  timed_out_.emplace(action.model, *action.device);
  outbox.orders.emplace_back(host_of(catalog_->model(action.model)),
                             CancelLoadOrder{action.weights, *action.device});
}

void Engine::on_report(Workers::Sandbox /*from*/, LoadReport report) {
  std::unique_lock lock(mutex_);
  Outbox outbox;
  const bool had_timed_out = timed_out_.erase({report.model, report.device}) > 0;
  if (!report.served) {
    const Error& error = report.served.error();
    if (!had_timed_out) note_failure(report.model, report.device, error.message, outbox);
    const bool is_mishap = report.out_of_memory || error.code == Code::kUnavailable;
    pool_.handle(pool::LoadFailed{report.model, report.device, is_mishap}, now());
  } else if (!is_lost_[index_of(report.device)]) {
    pool::Loaded loaded{report.model, report.device, std::max(1U, report.served->max_batch),
                        report.served->runs_take_turns, report.footprint};
    loaded.instances = report.served->instances;
    if (const auto& traits = report.served->language)
      loaded.capacity = capacity_of(*traits, report.footprint.cache);
    note_loaded(report, *std::move(report.served), outbox);
    pool_.handle(std::move(loaded), now());
  }
  decide(std::move(lock), std::move(outbox));
}

void Engine::note_loaded(const LoadReport& report, ServedModel served, Outbox& outbox) {
  if (catalog_->description(report.model) == nullptr || report.from == LoadedFrom::kFile) {
    // The user has no say in how an encoder's tokenizer runs.
    const config::Model& model = catalog_->model(report.model);
    const bool is_tokenizer = model.is_part && model.python;
    outbox.lines.emplace_back(
        log::Level::kInfo,
        fmt::format("{} loaded on {} in {}, with {} of weights{}{}", name_in_log(report.model),
                    devices_[index_of(report.device)].name, to_string(report.took),
                    to_string(report.footprint.weights),
                    served.language ? ", KV cache and working memory" : "",
                    is_tokenizer ? "" : "; it runs " + describe_batching(served)));
  }
  memory_metrics_.count_load(report.model, report.device, kSources[index_of(report.from)],
                             report.took, report.footprint.weights, served.max_batch);
  models_[index_of(report.model)].footprint = report.footprint;
  if (models_[index_of(report.model)].copies++ == 0)
    catalog_->publish(report.model, std::move(served));
  catalog_->set_failure(report.model, std::nullopt);
  // Not only after its first load: a trial waits for any, and has no inputs to run on.
  std::set<RequestId> in_order;
  for (const auto& [id, pending] : pending_) {
    if (pending.job.step.model == report.model && pending.job.complete) in_order.insert(id);
  }
  for (const RequestId id : in_order)
    pool_.handle(pool::Described{id, complete(pending_.at(id))}, now());
  wake_flows(report.model);
}

void Engine::note_failure(ModelId id, std::optional<DeviceId> device, const std::string& reason,
                          Outbox& outbox) {
  memory_metrics_.count_failure(id);
  Model& model = models_[index_of(id)];
  // Every request may bring another attempt, and the same news.
  if (std::exchange(model.last_failure, reason) != reason || !catalog_->failure(id)) {
    const bool names_device = device && devices_.size() > 1;
    outbox.lines.emplace_back(
        log::Level::kError,
        fmt::format("{} cannot be served{}: {}", name_in_log(id),
                    names_device ? " on " + devices_[index_of(*device)].name : "", reason));
  }
  if (model.copies == 0) catalog_->set_failure(id, reason);
}

std::string Engine::name_in_log(ModelId id) const {
  const config::Model& model = catalog_->model(id);
  return describe(model) + describe_sandbox(catalog_->config(), model);
}

void Engine::carry_out(const pool::NeverFits& action, Outbox& outbox) {
  const config::Model& model = catalog_->model(action.model);
  // Only a model of one tenant is loaded against a quota with no request to say whose.
  const config::Tenant& user = catalog_->tenant(first_user(catalog_->config(), model));
  note_failure(action.model, std::nullopt, why_too_large(action.shortage, devices_, user.name),
               outbox);
}

void Engine::carry_out(const pool::Withdrawn& action, Outbox& /*outbox*/) {
  --models_[index_of(action.model)].copies;
  memory_metrics_.count_unload(action.model, action.device, kReasons[index_of(action.reason)]);
}

void Engine::carry_out(const pool::UnloadModel& action, Outbox& outbox) {
  // Weights have the id of the first model that uses them.
  const config::Model& model = catalog_->model(ModelId{static_cast<uint32_t>(action.weights)});
  outbox.orders.emplace_back(host_of(model),
                             UnloadOrder{action.weights, action.device, action.park});
}

void Engine::on_report(Workers::Sandbox /*from*/, UnloadReport report) {
  tell(pool::Unloaded{report.weights, report.device});
}

void Engine::carry_out(pool::Preloaded /*action*/, Outbox& outbox) {
  catalog_->end_start_up();
  outbox.has_started = true;
}

void Engine::announce_start() {
  // Entries of one version stand together.
  Census census;
  const std::shared_ptr<const Catalog> catalog = published_;
  const std::vector<config::Model>& models = catalog->config().models;
  bool is_servable = false;
  for (uint32_t id = 0; id < models.size(); ++id) {
    if (models[id].is_part) continue;
    const std::optional<Error> failure = catalog->failure(ModelId{id});
    // No load of its own has said so.
    if (failure && is_sound_ensemble(models[id])) log::error("{}", failure->message);
    // An upstream that is down may come up.
    is_servable = is_servable || models[id].upstream ||
                  (!failure && !models[id].problem && text::check_parts(*catalog, ModelId{id}));
    if (id + 1 < models.size() && models[id + 1].name == models[id].name &&
        models[id + 1].version == models[id].version && !models[id + 1].is_part) {
      continue;
    }
    ++census.models;
    if (std::exchange(is_servable, false)) ++census.servable;
  }
  ready_ = census.servable > 0 || census.models == 0;
  on_started_(census);
}

void Engine::on_report(Workers::Sandbox from, const LossReport& /*report*/) {
  if (!from) return;
  if (const std::optional<ModelId> model = sole_model_of(*from)) {
    memory_metrics_.count_restart(*model);
  } else {
    memory_metrics_.count_restart(owner_of(*from));
  }
  tell(pool::WorkerLost{*from});
}

void Engine::follow_processes(const pool::StartRun& run, const RunReport& report, Outbox& outbox) {
  if (report.resident) pool_.handle(pool::Resized{run.model, run.device, *report.resident}, now());
  if (!report.loss) return;
  memory_metrics_.count_restart(run.model);
  outbox.lines.emplace_back(log::Level::kError, fmt::format("{} has to be loaded again: {}",
                                                            name_in_log(run.model), *report.loss));
  const bool is_fault = report.mishap != RunReport::Mishap::kOutOfMemory;
  pool_.handle(pool::CopyLost{run.model, run.device, is_fault}, now());
}

void Engine::note_memory_used(DeviceId device, Bytes used) { tell(pool::MemoryRead{device, used}); }

void Engine::lose_device(DeviceId device, const std::string& reason) {
  log::error("device {} is lost, and its work goes to the others: {}",
             quote(devices_[index_of(device)].name), reason);
  std::unique_lock lock(mutex_);
  is_lost_[index_of(device)] = true;
  if (std::ranges::all_of(is_lost_, std::identity())) ready_ = false;
  std::erase_if(runs_, [&](const auto& run) { return run.second.device == device; });
  pool_.handle(pool::DeviceLost{device}, now());
  decide(std::move(lock));
}

std::string Engine::scrape() {
  telemetry::MemoryUse use;
  std::map<ModelId, uint64_t> waiting;
  std::shared_ptr<const Catalog> catalog;
  {
    const std::scoped_lock lock(mutex_);
    catalog = catalog_;
    const pool::MemoryLedger& ledger = pool_.residency().ledger();
    for (uint32_t index = 0; index < devices_.size(); ++index) {
      const DeviceId id{index};
      const pool::MemoryLedger::Totals& held = ledger.of(id);
      use.devices.push_back(
          {ledger.limit(id), held.weights, held.loading, held.working, ledger.others(id)});
    }
    for (uint32_t id = 0; id < catalog_->config().tenants.size(); ++id) {
      use.tenants.push_back(ledger.of(TenantId{id}).held());
    }
    token_metrics_.update(cache_use());
    use.parked = pool_.residency().parked();
    for (const auto& [id, pending] : pending_) {
      if (!pending.device && !pending.job.is_inquiry) ++waiting[pending.job.step.model];
    }
  }
  for (uint32_t id = 0; id < catalog->config().models.size(); ++id) {
    const config::Model& model = catalog->model(ModelId{id});
    const bool is_live = model.standing == config::Model::Standing::kLive;
    use.is_ready.push_back(is_live && catalog->check_ready(ModelId{id}));
    if (is_live) waiting.try_emplace(ModelId{id});
    if (model.is_part) waiting.erase(ModelId{id});
  }
  memory_metrics_.update(use);
  return metrics_.scrape(waiting, now());
}

}  // namespace rateio::engine
