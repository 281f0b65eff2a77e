// Loads, unloads and runs, as they begin and end.
#include "pool/residency.h"

#include <algorithm>

#include "base/check.h"

namespace rateio::pool {
namespace {

// After a failed load. It doubles with each failure in a row.
constexpr Duration kFirstBackOff = std::chrono::seconds(2);
constexpr uint32_t kMostDoublings = 7;
constexpr uint32_t kMostMishaps = 3;

// Of local files, and again of downloads.
constexpr size_t kMostInspections = 8;

}  // namespace

void Residency::configure(const Configured& settings) {
  settings_ = settings;
  ledger_.configure(settings);
  devices_.resize(settings.devices.size());
  models_.resize(settings.models.size());
  weights_.resize(settings.models.size());
  last_turn_.resize(settings.tenants.size());
  for (uint32_t index = 0; index < models_.size(); ++index) {
    RATEIO_CHECK(index_of(weights_of(ModelId{index})) < weights_.size());
    weights_[index_of(weights_of(ModelId{index}))].has_slo |=
        settings.models[index].slo.has_value();
  }
  set_goals(std::nullopt);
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
  const bool was_hot = weights.popularity.is_hot(now_, weights.reload_time);
  weights.last_class = was_hot ? std::min(weights.last_class, work_class) : work_class;
  weights.popularity.note_request(now_, weights.reload_time);
}

void Residency::inspect(ModelId model) {
  const bool downloads = settings(model).is_remote;
  const auto is_alike = [&](const auto& other) {
    return downloads ? settings(other.first).is_remote : other.second != kNever;
  };
  Model& state = models_[index_of(model)];
  if (state.sizes != Model::Sizes::kStale ||
      static_cast<size_t>(std::ranges::count_if(inspections_, is_alike)) >= kMostInspections) {
    return;
  }
  state.sizes = Model::Sizes::kAsked;
  inspections_[model] = downloads ? kNever : now_ + settings_.load_timeout;
  plan_by(inspections_[model]);
  actions_.emplace_back(InspectModel{model});
}

void Residency::on(Inspected event) {
  Model& model = models_[index_of(event.model)];
  inspections_.erase(event.model);
  plan_by(now_);
  if (event.footprints.empty()) {
    model.sizes = Model::Sizes::kStale;
    for (uint32_t device = 0; device < devices_.size(); ++device)
      fail(event.model, DeviceId{device});
    return;
  }
  RATEIO_CHECK(event.footprints.size() == devices_.size());
  model.sizes = Model::Sizes::kCurrent;
  model.footprints = std::move(event.footprints);
  model.lightest = std::ranges::min(model.footprints, {}, &Footprint::weights).weights;
}

void Residency::load(const Goal& goal, DeviceId device, Bytes weights, Bytes peak) {
  const auto [place, is_new] = at(device).holdings.try_emplace(weights_of(goal.model));
  Holding& holding = place->second;
  if (is_new) {
    holding.serial = ++next_serial_;
    ledger_.set(device, holding.entry, {weights, peak - weights, goal.holder});
  }
  holding.is_pinned = holding.is_pinned || goal.kind == Goal::Kind::kPinned;
  MemoryLedger::Entry entry = holding.entry;
  entry.is_fixed = holding.is_pinned;
  ledger_.set(device, holding.entry, entry);
  holding.loading = goal.model;
  holding.last_used = now_;
  holding.load_deadline = now_ + settings_.load_timeout;
  plan_by(holding.load_deadline);
  if (goal.holder) last_turn_[index_of(*goal.holder)] = ++next_serial_;
  const Bytes allowance = entry.loading + Bytes{ledger_.room(device).count / 2};
  actions_.emplace_back(LoadModel{goal.model, device, weights_of(goal.model), allowance});
}

void Residency::end_load(ModelId model, DeviceId device) {
  plan_by(now_);
  // By its next load the file may have changed, or its cached graph have gone.
  Model::Sizes& sizes = models_[index_of(model)].sizes;
  if (sizes == Model::Sizes::kCurrent) sizes = Model::Sizes::kStale;
  Holding* holding = holding_of(model, device);
  if (holding == nullptr) return;
  holding->loading.reset();
  holding->load_deadline = kNever;
  ledger_.set(device, holding->entry,
              {holding->entry.weights, {}, holding->entry.holder, holding->is_pinned});
}

bool Residency::on(const Loaded& event) {
  end_load(event.model, event.device);
  Holding* holding = holding_of(event.model, event.device);
  if (holding == nullptr) return false;
  Model& model = models_[index_of(event.model)];
  model.failures.erase(event.device);
  holding->models.push_back(event.model);
  holding->last_used = now_;
  holding->has_run = false;
  if (std::exchange(holding->state, Holding::State::kResident) != Holding::State::kLoading) {
    return true;
  }
  const Footprint& measured = event.footprint;
  MemoryLedger::Entry entry = holding->entry;
  entry.weights = measured.weights;
  ledger_.set(event.device, holding->entry, entry);
  holding->to_park = settings_.devices[index_of(event.device)].is_card ? measured.parked : Bytes{};
  holding->resident_since = now_;
  Duration& reload_time = weights_[index_of(weights_of(event.model))].reload_time;
  // Loads on a busy machine are slow by chance, and never quick by chance.
  reload_time = reload_time == Duration::zero() || measured.reload_time < reload_time
                    ? measured.reload_time
                    : (3 * reload_time + measured.reload_time) / 4;
  if (const auto parked = at(event.device).parked.extract(weights_of(event.model))) {
    parked_total_ = parked_total_ - parked.mapped();
  }
  return true;
}

void Residency::on(LoadFailed event) {
  const Holding* holding = holding_of(event.model, event.device);
  const bool had_timed_out = holding != nullptr && holding->load_deadline == kNever;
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
  for (auto& [model, deadline] : inspections_) {
    if (deadline <= now_) {
      deadline = kNever;
      actions_.emplace_back(LoadTimedOut{model, std::nullopt});
    }
    plan_by(deadline);
  }
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    for (auto& [weights, holding] : devices_[index].holdings) {
      if (holding.loading && holding.load_deadline <= now_) {
        holding.load_deadline = kNever;
        // Its memory stays set aside for as long as the load may be using it.
        MemoryLedger::Entry entry = holding.entry;
        entry.is_fixed = true;
        ledger_.set(DeviceId{index}, holding.entry, entry);
        fail(*holding.loading, DeviceId{index});
        actions_.emplace_back(LoadTimedOut{*holding.loading, DeviceId{index}, weights});
      }
      plan_by(holding.load_deadline);
    }
  }
}

// There is no way back from here: a request that comes now waits for the next load.
void Residency::withdraw(DeviceId device, WeightsId weights, Withdrawn::Reason reason) {
  Holding& holding = at(device).holdings.at(weights);
  holding.state = Holding::State::kDraining;
  if (reason == Withdrawn::Reason::kIdle) holding.to_park = {};
  ledger_.set(
      device, holding.entry,
      {.weights = holding.entry.weights, .holder = holding.entry.holder, .is_leaving = true});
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
    for (uint32_t index = 0; index < devices_.size(); ++index) {
      for (const auto& [other, size] : devices_[index].parked) {
        if (devices_[index].holdings.contains(other)) continue;
        places.emplace_back(DeviceId{index}, other);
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
    ledger_.note_freed(device, entry.weights + entry.loading, now_);
    ledger_.set(device, entry, {});
  }
  plan_by(now_);
}

void Residency::on(Unloaded event) { forget(event.device, event.weights); }

void Residency::on(WorkerLost event) {
  for (uint32_t index = 0; index < devices_.size() * models_.size(); ++index) {
    const ModelId model{static_cast<uint32_t>(index / devices_.size())};
    const DeviceId device{static_cast<uint32_t>(index % devices_.size())};
    if (settings(model).sandbox != event.sandbox) continue;
    if (const auto parked = at(device).parked.extract(weights_of(model))) {
      parked_total_ = parked_total_ - parked.mapped();
    }
    // Loads and unloads that are under way will still be reported.
    Holding* holding = holding_of(model, device);
    if (holding == nullptr || holding->state == Holding::State::kLoading ||
        holding->state == Holding::State::kUnloading) {
      continue;
    }
    withdraw(device, weights_of(model), Withdrawn::Reason::kLost);
    if (holding->loading) {
      *holding = {.serial = ++next_serial_,
                  .entry = holding->entry,
                  .is_pinned = holding->is_pinned,
                  .loading = holding->loading,
                  .load_deadline = holding->load_deadline};
    } else {
      forget(device, weights_of(model));
    }
  }
  set_goals(event.sandbox);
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
  set_goals(std::nullopt);
}

void Residency::on(MemoryRead event) {
  const Bytes before = ledger_.limit(event.device);
  ledger_.note_reading(event.device, event.used, now_);
  if (ledger_.limit(event.device) != before) plan_by(now_);
}

void Residency::on(Draining /*event*/) { goals_.clear(); }

Residency::Lease Residency::begin_run(ModelId model, DeviceId device, TenantId tenant,
                                      Class work_class, Bytes memory) {
  Holding& holding = at(device).holdings.at(weights_of(model));
  ++holding.runs[index_of(work_class)];
  holding.has_run = true;
  holding.last_used = now_;
  // Weights that several tenants use count against the latest who can afford them, so that nobody
  // pays on for a model that only others still want.
  if (holding.entry.holder != tenant && !holding.entry.is_fixed &&
      holding.entry.weights + memory <= ledger_.room(tenant)) {
    ledger_.set(device, holding.entry, {.weights = holding.entry.weights, .holder = tenant});
  }
  return {weights_of(model), holding.serial, work_class,
          ledger_.grant(device, tenant, memory, now_)};
}

void Residency::end_run(const Lease& lease) {
  ledger_.release(lease.memory);
  const DeviceId device = lease.memory.device;
  const auto found = at(device).holdings.find(lease.weights);
  if (found == at(device).holdings.end() || found->second.serial != lease.holding) return;
  --found->second.runs[index_of(lease.work_class)];
  found->second.last_used = now_;
  if (is_short_of_room_) wake();
  unload_if_drained(device, lease.weights);
}

Bytes Residency::room_for(RequestId request, TenantId tenant, Class work_class,
                          DeviceId device) const {
  Bytes room = ledger_.room(device);
  if (const std::optional<Want>& claim = at(device).claim;
      claim && claim->room && claim->room->request != request && claim->work_class <= work_class) {
    room = less_or_zero(room, claim->room->bytes);
  }
  return std::min(room, ledger_.room(tenant));
}

Shortage Residency::most_for_a_run(ModelId model, TenantId tenant, DeviceId device) const {
  const Holding* holding = holding_of(model, device);
  const MemoryLedger::Entry entry =
      holding != nullptr && !holding->entry.is_fixed ? holding->entry : MemoryLedger::Entry{};
  const Bytes on_device = less_or_zero(ledger_.ceiling(device), entry.weights);
  const Bytes of_quota =
      less_or_zero(ledger_.ceiling(tenant), entry.holder == tenant ? entry.weights : Bytes{});
  return {.limit = of_quota < on_device ? Shortage::Limit::kQuota : Shortage::Limit::kBudget,
          .device = device,
          .available = std::min(on_device, of_quota)};
}

}  // namespace rateio::pool
