// Residency's rules for which copies are made, and where.
#include <algorithm>

#include "pool/residency.h"

namespace rateio::pool {
namespace {

// On a device at once. Two, so that a slow load holds nobody up; a sandbox, where one bad load
// takes the others with it, has one of its own.
constexpr int64_t kMostSharedLoads = 2;

// Of those that no request waits for. The rest wait their turn.
constexpr size_t kMostGoalsPursued = 64;

// Plans are spaced so that they take a small part of the time, however much is wanted.
constexpr Duration kPauseForEachWant = std::chrono::microseconds(20);
// Models cool down and fall idle with no event to say so.
constexpr Duration kRoomCheck = std::chrono::milliseconds(5);

}  // namespace

// Each model that is loaded ahead of demand gets as few copies as let all its tenants reach one.
void Residency::set_goals(std::optional<SandboxId> only_sandbox,
                          std::optional<ModelId> only_model) {
  const auto fewer = [](const std::vector<DeviceId>& a, const std::vector<DeviceId>& b) {
    // No list means every device.
    if (a.size() != b.size()) return !a.empty() && (b.empty() || a.size() < b.size());
    return a < b;
  };
  const auto is_meant = [&](ModelId model) {
    if (only_model) return model == only_model;
    return !only_sandbox || settings(model).sandbox == only_sandbox;
  };
  std::erase_if(goals_, [&](const Goal& goal) { return is_meant(goal.model); });
  using Needs = std::set<std::vector<DeviceId>, decltype(fewer)>;
  Needs of_all;
  for (const TenantSettings& tenant : settings_.tenants) {
    if (!tenant.is_retired) of_all.insert(tenant.devices);
  }
  for (uint32_t index = 0; index < models_.size(); ++index) {
    const ModelSettings& model = settings_.models[index];
    if (model.load == ModelSettings::Load::kOnDemand || !is_meant(ModelId{index})) continue;
    Needs own;
    for (const TenantId tenant : model.tenants) {
      own.insert(settings_.tenants[index_of(tenant)].devices);
    }
    Goal goal{.kind = model.load == ModelSettings::Load::kPinned ? Goal::Kind::kPinned
                                                                 : Goal::Kind::kPreloaded,
              .model = ModelId{index},
              .since = now_};
    if (model.tenants.size() == 1) goal.holder = model.tenants.front();
    if (settings_.tenants.size() == 1) goal.holder = TenantId{};
    for (const auto& permitted : own.empty() ? of_all : own) {
      goals_.emplace_back(goal).devices = permitted;
    }
  }
  plan_by(now_);
}

bool Residency::could_copy(ModelId model, DeviceId device) const {
  const auto is_loading_it = [&](const Device& other) {
    const auto found = other.holdings.find(weights_of(model));
    return found != other.holdings.end() && found->second.loading;
  };
  return includes(settings(model).devices, device) &&
         !models_[index_of(model)].failures.contains(device) &&
         std::ranges::none_of(devices_, is_loading_it) &&
         !std::ranges::contains(goals_, model, &Goal::model);
}

void Residency::copy(ModelId model, DeviceId device, TenantId holder) {
  goals_.push_back({.kind = Goal::Kind::kHot,
                    .model = model,
                    .devices = {device},
                    .holder = holder,
                    .since = now_});
  plan_by(now_);
}

void Residency::plan(std::span<Want> wants, const Queued& queued) {
  next_plan_ = kNever;
  queued_ = queued;
  is_short_of_room_ = false;
  quota_claims_.clear();
  plan_work_ = wants.size() + queued.size();
  for (Device& device : devices_) {
    device.round = {};
    plan_work_ += device.holdings.size() / 64;
  }
  time_out_loads();
  for (const DeviceId device : device_ids()) {
    unload_idle(device);
    unload_excess(device);
  }

  pursue_goals(Goal::Kind::kPinned);
  // Tenants take turns, so that one who asks for every model does not hold the others up. What is
  // loaded gets room to run before more is loaded, or it could be evicted with its load wasted.
  std::ranges::sort(wants, {}, [&](const Want& want) {
    return std::tuple(want.work_class, !want.room, last_turn_[index_of(want.tenant)], want.since,
                      want.model);
  });
  for (Want& want : wants) pursue(want);
  pursue_goals(Goal::Kind::kHot);
  const auto is_starting = [&](const Goal& goal) {
    return goal.kind != Goal::Kind::kHot && !options(goal.model, goal.devices).empty();
  };
  const auto is_being_pinned = [&](const Goal& goal) {
    return goal.kind == Goal::Kind::kPinned && is_starting(goal);
  };
  if (std::ranges::none_of(goals_, is_being_pinned)) pursue_goals(Goal::Kind::kPreloaded);
  if (!has_preloaded_ && std::ranges::none_of(goals_, is_starting)) {
    has_preloaded_ = true;
    actions_.emplace_back(Preloaded{});
  }
  for (const Want& want : wants) {
    // The next request looks at the file again, which may have been replaced by a smaller one.
    Model::Sizes& sizes = models_[index_of(want.model)].sizes;
    if (want.refusal && sizes == Model::Sizes::kCurrent) sizes = Model::Sizes::kStale;
    // Cells may wait for as long as their tenant's other sequences take.
    const bool can_time_out = !want.room || !want.room->is_only_quota;
    if (!want.refusal && can_time_out) plan_by(want.since + settings_.load_timeout);
  }
  earliest_plan_ = now_ + static_cast<int64_t>(plan_work_) * kPauseForEachWant;
  if (is_short_of_room_) plan_by(earliest_plan_ + kRoomCheck);
}

void Residency::pursue_goals(Goal::Kind kind) {
  size_t waiting = 0;
  std::erase_if(goals_, [&](const Goal& goal) {
    if (goal.kind != kind || waiting == kMostGoalsPursued) return false;
    const Verdict verdict = pursue(goal);
    if (verdict.kind == Verdict::Kind::kWaiting) ++waiting;
    if (verdict.kind == Verdict::Kind::kUnavailable && kind == Goal::Kind::kPinned) {
      // It is tried again when its back-off ends.
      for (const auto& [device, failure] : models_[index_of(goal.model)].failures) {
        if (failure.until > now_) plan_by(failure.until);
      }
      return false;
    }
    if (verdict.kind == Verdict::Kind::kNeverFits && kind != Goal::Kind::kHot) {
      actions_.emplace_back(NeverFits{goal.model, verdict.shortage});
    }
    return verdict.kind != Verdict::Kind::kWaiting;
  });
}

void Residency::pursue(Want& want) {
  if (want.room) {
    make_room_to_run(want);
    return;
  }
  const std::optional<TenantId> holder =
      settings(want.model).is_exempt ? std::nullopt : std::optional(want.tenant);
  const Verdict verdict = pursue(Goal{.model = want.model,
                                      .devices = devices_for(want.model, want.tenant),
                                      .holder = holder,
                                      .work_class = want.work_class,
                                      .since = want.since});
  if (verdict.kind == Verdict::Kind::kUnavailable) want.refusal = Outcome::kUnavailable;
  if (verdict.kind != Verdict::Kind::kNeverFits) return;
  want.refusal = Outcome::kModelTooLarge;
  want.shortage = verdict.shortage;
  if (verdict.shortage.limit != Shortage::Limit::kQuota) {
    actions_.emplace_back(NeverFits{want.model, verdict.shortage});
  }
}

std::vector<DeviceId> Residency::devices_for(ModelId model, TenantId tenant) const {
  const std::vector<DeviceId>& own = settings_.tenants[index_of(tenant)].devices;
  return are_apart(own, settings(model).devices) ? settings(model).devices : own;
}

// The devices that hold the model or could be asked to.
std::vector<DeviceId> Residency::options(ModelId model, std::span<const DeviceId> among) const {
  const Model& state = models_[index_of(model)];
  std::vector<DeviceId> options;
  const auto inspection = inspections_.find(model);
  if (inspection != inspections_.end() && inspection->second.state == Inspection::State::kHung) {
    return options;
  }
  const auto is_lost = [&](DeviceId device) { return at(device).is_lost; };
  if (const auto& language = settings(model).language;
      language && std::ranges::any_of(language->wings, is_lost)) {
    return options;
  }
  for (const DeviceId device : device_ids()) {
    if (is_lost(device) || !includes(among, device) || !includes(settings(model).devices, device)) {
      continue;
    }
    const auto failure = state.failures.find(device);
    if (failure != state.failures.end() && failure->second.until > now_) continue;
    const Holding* holding = holding_of(model, device);
    if (holding != nullptr && holding->entry.is_hung) continue;
    options.push_back(device);
  }
  return options;
}

bool Residency::is_out_of_reach(ModelId model, TenantId tenant) const {
  return options(model, devices_for(model, tenant)).empty();
}

std::optional<Shortage> Residency::over_quota(ModelId model, TenantId tenant) const {
  const Bytes weights = models_[index_of(model)].lightest;
  if (weights <= ledger_.limit(tenant) || settings(model).is_exempt ||
      settings(model).load == ModelSettings::Load::kPinned) {
    return std::nullopt;
  }
  return Shortage{Shortage::Limit::kQuota, {}, weights, ledger_.limit(tenant)};
}

Residency::Verdict Residency::pursue(const Goal& goal) {
  std::vector<DeviceId> devices = options(goal.model, goal.devices);
  if (devices.empty()) return {Verdict::Kind::kUnavailable};
  for (const DeviceId device : devices) {
    Holding* holding = holding_of(goal.model, device);
    if (holding == nullptr) continue;
    if (holding->loading == goal.model) return {};
    if (!std::ranges::contains(holding->models, goal.model)) continue;
    if (goal.kind == Goal::Kind::kPinned) {
      ledger_.change(device, holding->entry, [&](MemoryLedger::Entry& entry) {
        if (!std::exchange(entry.is_pinned, true)) entry.holder = goal.holder;
      });
    }
    return {Verdict::Kind::kSettled};
  }
  const Model& model = models_[index_of(goal.model)];
  if (model.sizes != Model::Sizes::kCurrent) {
    inspect(goal.model);
    return {};
  }

  std::optional<Shortage> nearest;
  std::erase_if(devices, [&](DeviceId device) {
    const std::optional<Shortage> shortage = why_never_fits(goal, device);
    if (shortage && (!nearest || shortage->available > nearest->available)) nearest = shortage;
    return shortage.has_value();
  });
  if (devices.empty()) return {Verdict::Kind::kNeverFits, nearest.value_or(Shortage{})};

  // First a device that has the weights, then cards before cores, then one where nothing need be
  // evicted, and then the one with the fewest models a lane.
  const auto rank = [&](DeviceId device) {
    const Holding* holding = holding_of(goal.model, device);
    const DeviceSettings& own = settings_.devices[index_of(device)];
    const MemoryLedger::Totals& held = ledger_.of(device);
    const Bytes soon_free = ledger_.room(device) + held.leaving + held.passing;
    const Bytes needed =
        model.footprints[index_of(device)].weights + ledger_.headroom(device, now_);
    return std::tuple(holding == nullptr || holding->entry.is_leaving, !own.is_card,
                      needed > soon_free, !at(device).parked.contains(weights_of(goal.model)),
                      static_cast<double>(at(device).holdings.size()) / own.lanes);
  };
  return {load_if_room(goal, std::ranges::min(devices, {}, rank))};
}

std::optional<Shortage> Residency::why_never_fits(const Goal& goal, DeviceId device) const {
  const Holding* holding = holding_of(goal.model, device);
  if (holding != nullptr && holding->state <= Holding::State::kResident) return std::nullopt;
  const Footprint& size = models_[index_of(goal.model)].footprints[index_of(device)];

  if (const Bytes most = ledger_.ceiling(device); size.weights > most) {
    return Shortage{Shortage::Limit::kBudget, device, size.weights, most};
  }
  for (const auto& [wing, bytes] : size.wings) {
    if (bytes <= ledger_.ceiling(wing)) continue;
    return Shortage{Shortage::Limit::kBudget, wing, bytes, ledger_.ceiling(wing)};
  }
  if (goal.holder && size.charged() > ledger_.ceiling(*goal.holder)) {
    return Shortage{Shortage::Limit::kQuota, device, size.charged(), ledger_.ceiling(*goal.holder)};
  }
  const Bytes physical = less_or_zero(settings_.devices[index_of(device)].total,
                                      ledger_.of(device).fixed + ledger_.others(device));
  if (size.load_peak > physical) {
    return Shortage{Shortage::Limit::kWhileLoading, device, size.load_peak, physical};
  }
  return std::nullopt;
}

Residency::Verdict::Kind Residency::load_if_room(const Goal& goal, DeviceId device) {
  if (!has_load_slot(goal.model, device)) return Verdict::Kind::kWaiting;
  if (const Holding* holding = holding_of(goal.model, device)) {
    if (holding->state == Holding::State::kResident && !holding->loading)
      load(goal, device, {}, {});
    return Verdict::Kind::kWaiting;
  }
  const Model& model = models_[index_of(goal.model)];
  const Footprint& size = model.footprints[index_of(device)];
  Bytes peak = std::max(size.load_peak, size.weights);
  // The device may have had less to give than the ledger said.
  if (const auto failure = model.failures.find(device); failure != model.failures.end()) {
    peak.count += peak.count / 2 * std::min(failure->second.mishaps, 2U);
  }
  // A load whose peak is more than the budget has all of it but the headroom.
  const Bytes ceiling = ledger_.ceiling(device);
  const Bytes headroom =
      std::min(ledger_.headroom(device, now_), less_or_zero(ceiling, size.weights));
  peak = std::max(size.weights, std::min(peak, ceiling - headroom));
  const Bytes spare = less_or_zero(headroom, ledger_.of(device).working);
  Room room = make_room_in_quota(goal, device, size.charged());
  for (const auto& [wing, bytes] : size.wings) {
    if (room == Room::kThere) room = make_room_on(wing, goal, bytes);
  }
  if (room == Room::kThere) {
    room = make_room_on(device, goal, peak + spare);
    // Only runs are in the way, and they may never all end at once by themselves.
    const MemoryLedger::Totals& held = ledger_.of(device);
    if (room != Room::kThere &&
        held.weights + held.loading + peak + headroom <= ledger_.limit(device)) {
      claim(device, goal, peak);
    }
  }
  if (room == Room::kThere) load(goal, device, size.weights, peak);
  const bool gives_up = room == Room::kNone && goal.kind > Goal::Kind::kDemanded;
  return gives_up ? Verdict::Kind::kSettled : Verdict::Kind::kWaiting;
}

bool Residency::has_load_slot(ModelId model, DeviceId device) const {
  const std::optional<SandboxId> sandbox = settings(model).sandbox;
  return std::ranges::count(at(device).round.loads, sandbox) < (sandbox ? 1 : kMostSharedLoads);
}

}  // namespace rateio::pool
