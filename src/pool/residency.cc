// Loads and unloads, as they begin and end.
#include "pool/residency.h"

#include <algorithm>

#include "base/check.h"

namespace rateio::pool {
namespace {

// After a failed load. It doubles with each failure in a row.
constexpr Duration kFirstBackOff = std::chrono::seconds(2);
constexpr uint32_t kMostDoublings = 7;
constexpr uint32_t kMostMishaps = 3;
// A copy that lasts this long starts its model's count of losses again.
constexpr Duration kSteadyLife = std::chrono::minutes(1);
constexpr uint32_t kMostDoublingsOfALoss = 4;

// After this, a model that proved too large is taken at its estimate again: its file may be new.
constexpr Duration kProofHoldsFor = std::chrono::minutes(1);

// Of local files, and again of downloads.
constexpr int64_t kMostInspections = 8;

}  // namespace

void Residency::configure(const Configured& settings) {
  const Configured before = std::exchange(settings_, settings);
  ledger_.configure(settings);
  devices_.resize(settings.devices.size());
  models_.resize(settings.models.size());
  weights_.resize(settings.models.size());
  last_turn_.resize(settings.tenants.size());
  for (uint32_t index = 0; index < models_.size(); ++index) {
    RATEIO_CHECK(index_of(weights_of(ModelId{index})) < weights_.size());
    weights_[index_of(weights_of(ModelId{index}))].has_slo |=
        settings.models[index].slo.has_value();
    if (settings.models[index].is_on_trial && index < before.models.size() &&
        !before.models[index].is_on_trial) {
      models_[index].failures.clear();
    }
  }
  for (const DeviceId device : device_ids()) {
    const auto pins = [&](ModelId model) {
      const ModelSettings& own = settings.models[index_of(model)];
      return own.load == ModelSettings::Load::kPinned && includes(own.devices, device);
    };
    for (auto& [weights, holding] : at(device).holdings) {
      if (std::ranges::any_of(holding.models, pins) ||
          (holding.loading && pins(*holding.loading))) {
        continue;
      }
      ledger_.change(device, holding.entry,
                     [](MemoryLedger::Entry& entry) { entry.is_pinned = false; });
    }
  }
  std::set<ModelId> awaited;
  for (const Goal& goal : goals_) awaited.insert(goal.model);
  set_goals(std::nullopt);
  // What was preloaded once, and has since been evicted or fallen idle, stays out.
  std::erase_if(goals_, [&](const Goal& goal) {
    return goal.kind == Goal::Kind::kPreloaded && !awaited.contains(goal.model) &&
           index_of(goal.model) < before.models.size() &&
           before.models[index_of(goal.model)].load != ModelSettings::Load::kOnDemand;
  });
}

Residency::Holding* Residency::holding_of(ModelId model, DeviceId device) {
  const auto found = at(device).holdings.find(weights_of(model));
  return found == at(device).holdings.end() ? nullptr : &found->second;
}

const Residency::Holding* Residency::holding_of(ModelId model, DeviceId device) const {
  const auto found = at(device).holdings.find(weights_of(model));
  return found == at(device).holdings.end() ? nullptr : &found->second;
}

void Residency::note_request(ModelId model, Class work_class) {
  Weights& weights = weights_[index_of(weights_of(model))];
  weights.asked_at[index_of(work_class)] = now_;
  weights.popularity.note_request(now_, weights.reload_time);
}

void Residency::inspect(ModelId model) {
  Model& state = models_[index_of(model)];
  const bool downloads = settings(model).is_remote && state.footprints.empty();
  const Inspection inspection = downloads ? Inspection{Inspection::State::kDownloading}
                                          : Inspection{.deadline = now_ + settings_.load_timeout};
  if (state.sizes != Model::Sizes::kStale ||
      std::ranges::count(inspections_ | std::views::values, inspection.state, &Inspection::state) >=
          kMostInspections) {
    return;
  }
  state.sizes = Model::Sizes::kAsked;
  inspections_[model] = inspection;
  plan_by(inspection.deadline);
  InspectModel action{model};
  for (const DeviceId device : device_ids()) action.room.push_back(ledger_.ceiling(device));
  actions_.emplace_back(std::move(action));
}

void Residency::on(Inspected event) {
  Model& model = models_[index_of(event.model)];
  inspections_.erase(event.model);
  wake();
  if (event.footprints.empty()) {
    model.sizes = Model::Sizes::kStale;
    for (const DeviceId device : device_ids()) fail(event.model, device);
    return;
  }
  RATEIO_CHECK(event.footprints.size() == devices_.size());
  model.sizes = Model::Sizes::kCurrent;
  model.footprints = std::move(event.footprints);
  for (const auto& [device, failure] : model.failures) {
    Bytes& weights = model.footprints[index_of(device)].weights;
    if (now_ - failure.proven_at < kProofHoldsFor) weights = std::max(weights, failure.proven);
  }
  model.lightest = std::ranges::min(model.footprints, {}, &Footprint::charged).charged();
}

void Residency::load(const Goal& goal, DeviceId device, Bytes weights, Bytes peak) {
  const bool is_new = holding_of(goal.model, device) == nullptr;
  Holding& holding = at(device).holdings[weights_of(goal.model)];
  const bool pins =
      settings(goal.model).load == ModelSettings::Load::kPinned && goal.kind != Goal::Kind::kHot;
  const Footprint& size = models_[index_of(goal.model)].footprints[index_of(device)];
  if (is_new) {
    holding.serial = ++next_serial_;
    size_wings(holding, size.wings);
  }
  ledger_.change(device, holding.entry, [&](MemoryLedger::Entry& entry) {
    if (is_new)
      entry = {.weights = weights,
               .loading = peak - weights,
               .holder = goal.holder,
               .cache = size.cache};
    entry.is_pinned = entry.is_pinned || pins;
  });
  at(device).round.loads.push_back(settings(goal.model).sandbox);
  holding.loading = goal.model;
  holding.last_used = now_;
  holding.load_deadline = now_ + settings_.load_timeout;
  plan_by(holding.load_deadline);
  if (goal.holder) last_turn_[index_of(*goal.holder)] = ++next_serial_;
  const Bytes allowance = holding.entry.loading + Bytes{ledger_.room(device).count / 2};
  actions_.emplace_back(LoadModel{goal.model, device, weights_of(goal.model), allowance});
}

void Residency::end_load(ModelId model, DeviceId device) {
  wake();
  // By its next load the file may have changed, or its cached graph have gone.
  Model::Sizes& sizes = models_[index_of(model)].sizes;
  if (sizes == Model::Sizes::kCurrent) sizes = Model::Sizes::kStale;
  Holding* holding = holding_of(model, device);
  if (holding == nullptr) return;
  holding->loading.reset();
  ledger_.change(device, holding->entry, [](MemoryLedger::Entry& entry) {
    entry = {.weights = entry.weights,
             .holder = entry.holder,
             .is_pinned = entry.is_pinned,
             .cache = entry.cache};
  });
}

bool Residency::on(const Loaded& event) {
  end_load(event.model, event.device);
  Holding* holding = holding_of(event.model, event.device);
  if (holding == nullptr) return false;
  Model& model = models_[index_of(event.model)];
  model.failures.erase(event.device);
  holding->models.push_back(event.model);
  const Duration took = now_ - std::exchange(holding->last_used, now_);
  holding->has_run = false;
  if (std::exchange(holding->state, Holding::State::kResident) != Holding::State::kLoading) {
    return true;
  }
  const Footprint& measured = event.footprint;
  ledger_.change(event.device, holding->entry, [&](MemoryLedger::Entry& entry) {
    entry.weights = measured.weights;
    entry.cache = measured.cache;
  });
  size_wings(*holding, measured.wings);
  holding->to_park = settings_.devices[index_of(event.device)].is_card ? measured.parked : Bytes{};
  holding->resident_since = now_;
  Duration& reload_time = weights_[index_of(weights_of(event.model))].reload_time;
  // A sandbox's word is not taken for more than was seen. Loads on a busy machine are slow by
  // chance, and never quick by chance.
  const Duration latest =
      settings(event.model).sandbox ? std::min(measured.reload_time, took) : measured.reload_time;
  reload_time = reload_time == Duration::zero() || latest < reload_time
                    ? latest
                    : (3 * reload_time + latest) / 4;
  if (const auto parked = at(event.device).parked.extract(weights_of(event.model))) {
    parked_total_ = parked_total_ - parked.mapped();
  }
  if (could_stay(event.device, holding->entry)) return true;
  model.failures[event.device] = {.proven = measured.weights, .proven_at = now_};
  withdraw(event.device, weights_of(event.model), Withdrawn::Reason::kEvicted);
  return false;
}

void Residency::size_wings(Holding& holding, std::span<const Footprint::Wing> wings) {
  for (auto& [device, entry] : holding.wings) {
    ledger_.change(device, entry, [](MemoryLedger::Entry& own) { own = {}; });
  }
  for (const Footprint::Wing& wing : wings) {
    ledger_.change(wing.device, holding.wings[wing.device], [&](MemoryLedger::Entry& own) {
      own = {.weights = wing.bytes, .is_pinned = true};
    });
  }
}

// Whether evicting all else would leave room for it.
bool Residency::could_stay(DeviceId device, const MemoryLedger::Entry& entry) const {
  const auto fits = [&](auto id, Bytes bytes) {
    return ledger_.of(id).fixed + (entry.is_pinned ? Bytes{} : bytes) <= ledger_.limit(id);
  };
  return fits(device, entry.weights) && (!entry.holder || fits(*entry.holder, entry.charged()));
}

void Residency::on(LoadFailed event) {
  const Holding* holding = holding_of(event.model, event.device);
  const bool had_timed_out = holding != nullptr && holding->entry.is_hung;
  end_load(event.model, event.device);
  if (holding == nullptr) return;
  if (holding->state == Holding::State::kLoading) forget(event.device, weights_of(event.model));
  if (had_timed_out) return;
  uint32_t& mishaps = models_[index_of(event.model)].failures[event.device].mishaps;
  if (event.is_mishap && ++mishaps < kMostMishaps) return;
  fail(event.model, event.device);
}

void Residency::fail(ModelId model, DeviceId device) {
  Model::Failure& failure = models_[index_of(model)].failures[device];
  failure.until = now_ + kFirstBackOff * (1 << std::min(failure.count++, kMostDoublings));
}

void Residency::time_out_loads() {
  for (auto& [model, inspection] : inspections_) {
    if (inspection.deadline <= now_) {
      inspection = {Inspection::State::kHung};
      actions_.emplace_back(LoadTimedOut{model, std::nullopt});
    }
    plan_by(inspection.deadline);
  }
  for (const DeviceId device : device_ids()) {
    for (auto& [weights, holding] : at(device).holdings) {
      if (!holding.loading || holding.entry.is_hung) continue;
      if (holding.load_deadline > now_) {
        at(device).round.loads.push_back(settings(*holding.loading).sandbox);
        plan_by(holding.load_deadline);
        continue;
      }
      // Its memory stays set aside for as long as the load may be using it.
      ledger_.change(device, holding.entry,
                     [](MemoryLedger::Entry& entry) { entry.is_hung = true; });
      fail(*holding.loading, device);
      actions_.emplace_back(LoadTimedOut{*holding.loading, device, weights});
    }
  }
}

// There is no way back from here: a request that comes now waits for the next load.
void Residency::withdraw(DeviceId device, WeightsId weights, Withdrawn::Reason reason) {
  Holding& holding = at(device).holdings.at(weights);
  holding.state = Holding::State::kDraining;
  if (reason == Withdrawn::Reason::kIdle) holding.to_park = {};
  ledger_.change(device, holding.entry, [](MemoryLedger::Entry& entry) {
    entry = {
        .weights = entry.weights, .holder = entry.holder, .is_leaving = true, .cache = entry.cache};
  });
  for (const ModelId model : std::exchange(holding.models, {})) {
    actions_.emplace_back(Withdrawn{model, device, reason});
  }
  if (reason != Withdrawn::Reason::kLost) unload_if_drained(device, weights);
}

void Residency::unload_if_drained(DeviceId device, WeightsId weights) {
  Holding& holding = at(device).holdings.at(weights);
  if (holding.state != Holding::State::kDraining || holding.runs != ByClass<uint32_t>{}) return;
  holding.state = Holding::State::kUnloading;
  const bool parks = holding.to_park > Bytes{} && park(device, weights, holding.to_park);
  actions_.emplace_back(UnloadModel{weights, device, parks});
}

// Finds host memory for the weights, by dropping parked ones that are worth less.
bool Residency::park(DeviceId device, WeightsId weights, Bytes bytes) {
  if (parked_total_ + bytes > settings_.parked_memory) {
    std::vector<std::pair<DeviceId, WeightsId>> places;
    std::vector<Victim> candidates;
    for (const DeviceId where : device_ids()) {
      for (const auto& [other, size] : at(where).parked) {
        if (at(where).holdings.contains(other)) continue;
        places.emplace_back(where, other);
        candidates.push_back({size, loss_without(other)});
      }
    }
    const auto dropped =
        choose_victims(candidates, parked_total_ + bytes - settings_.parked_memory);
    double loss = 0;
    for (const size_t index : dropped) loss += candidates[index].loss;
    if (dropped.empty() || loss > loss_without(weights)) return false;
    for (const size_t index : dropped) {
      const auto [where, other] = places[index];
      parked_total_ = parked_total_ - at(where).parked.extract(other).mapped();
      at(where).holdings[other].state = Holding::State::kUnloading;
      actions_.emplace_back(UnloadModel{other, where});
    }
  }
  at(device).parked[weights] = bytes;
  parked_total_ = parked_total_ + bytes;
  return true;
}

void Residency::forget(DeviceId device, WeightsId weights) {
  if (auto holding = at(device).holdings.extract(weights)) {
    MemoryLedger::Entry& entry = holding.mapped().entry;
    size_wings(holding.mapped(), {});
    ledger_.note_freed(device, entry.weights + entry.loading, now_);
    ledger_.change(device, entry, [](MemoryLedger::Entry& own) { own = {}; });
  }
  wake();
}

void Residency::on(Unloaded event) { forget(event.device, event.weights); }

void Residency::on(WorkerLost event) {
  const auto is_its = [&](const auto& held) {
    // Weights have the id of the first model that uses them.
    return settings_.models[index_of(held.first)].sandbox == event.sandbox;
  };
  for (const DeviceId device : device_ids()) {
    for (const auto& held : at(device).parked | std::views::filter(is_its)) {
      parked_total_ = parked_total_ - held.second;
    }
    std::erase_if(at(device).parked, is_its);
    std::vector<WeightsId> gone;
    for (auto& [weights, holding] : at(device).holdings | std::views::filter(is_its)) {
      // Loads and unloads that are under way will still be reported.
      if (holding.state == Holding::State::kLoading ||
          holding.state == Holding::State::kUnloading) {
        continue;
      }
      const MemoryLedger::Entry before = holding.entry;
      withdraw(device, weights, Withdrawn::Reason::kLost);
      if (!holding.loading) {
        gone.push_back(weights);
        continue;
      }
      ledger_.change(device, holding.entry, [&](MemoryLedger::Entry& entry) { entry = before; });
      holding.state = Holding::State::kLoading;
      holding.serial = ++next_serial_;
      holding.runs = {};
    }
    for (const WeightsId weights : gone) forget(device, weights);
  }
  set_goals(event.sandbox);
}

void Residency::on(Resized event) {
  Holding* holding = holding_of(event.model, event.device);
  if (holding == nullptr || holding->state != Holding::State::kResident) return;
  ledger_.change(event.device, holding->entry,
                 [&](MemoryLedger::Entry& entry) { entry.weights = event.weights; });
  wake();
}

void Residency::on(CopyLost event) {
  const Holding* holding = holding_of(event.model, event.device);
  if (holding == nullptr || holding->state != Holding::State::kResident) return;
  withdraw(event.device, weights_of(event.model), Withdrawn::Reason::kLost);
  unload_if_drained(event.device, weights_of(event.model));
  set_goals(std::nullopt, event.model);
  if (!event.is_fault) return;
  Model& model = models_[index_of(event.model)];
  if (now_ - std::exchange(model.lost_at, now_) > kSteadyLife) model.losses = 0;
  if (++model.losses <= kMostMishaps) return;
  const uint32_t doublings = std::min(model.losses - kMostMishaps - 1, kMostDoublingsOfALoss);
  model.failures[event.device].until = now_ + kFirstBackOff * (1 << doublings);
}

void Residency::on(DeviceLost event) {
  Device& device = at(event.device);
  while (!device.holdings.empty()) {
    const WeightsId weights = device.holdings.begin()->first;
    withdraw(event.device, weights, Withdrawn::Reason::kLost);
    forget(event.device, weights);
  }
  for (const auto& [weights, bytes] : device.parked) {
    parked_total_ = parked_total_ - bytes;
    actions_.emplace_back(UnloadModel{weights, event.device});
  }
  device = {.is_lost = true};
  for (const DeviceId home : device_ids()) {
    for (const auto& [weights, holding] : at(home).holdings) {
      if (holding.state == Holding::State::kResident && holding.wings.contains(event.device)) {
        withdraw(home, weights, Withdrawn::Reason::kEvicted);
      }
    }
  }
  set_goals(std::nullopt);
}

void Residency::on(MemoryRead event) {
  const Bytes before = ledger_.limit(event.device);
  ledger_.note_reading(event.device, event.used, now_);
  if (ledger_.limit(event.device) != before) plan_by(now_);
}

void Residency::on(Draining /*event*/) { goals_.clear(); }

}  // namespace rateio::pool
