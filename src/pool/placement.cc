// The pool's rules for which device holds which model.
#include <utility>

#include "pool/pool.h"

namespace rateio::pool {
namespace {

// A model is hot once it has waited for this part of the time while a device without it was free.
constexpr double kHot = 0.25;
constexpr Duration kHeatCheck = std::chrono::milliseconds(50);

}  // namespace

// Each model gets as few copies as let all of its tenants reach one.
void Pool::place_every_model() {
  const auto fewer = [](const std::vector<DeviceId>& a, const std::vector<DeviceId>& b) {
    // No list means every device.
    if (a.size() != b.size()) return !a.empty() && (b.empty() || a.size() < b.size());
    return a < b;
  };
  using Needs = std::set<std::vector<DeviceId>, decltype(fewer)>;
  Needs of_all;
  for (const TenantSettings& tenant : settings_.tenants) of_all.insert(tenant.devices);
  for (uint32_t index = 0; index < models_.size(); ++index) {
    Needs own;
    for (const TenantId tenant : settings_.models[index].tenants) {
      own.insert(settings_.tenants[index_of(tenant)].devices);
    }
    for (const auto& permitted : own.empty() ? of_all : own) place(ModelId{index}, permitted);
  }
}

void Pool::place(ModelId model, const std::vector<DeviceId>& permitted) {
  // Cards come before cores, and then the device with the fewest models a lane.
  const auto crowding = [&](DeviceId device) {
    return std::pair(!devices_.is_card(device),
                     static_cast<double>(placed_[index_of(device)]) /
                         static_cast<double>(devices_.lanes(device).size()));
  };
  std::optional<DeviceId> best;
  for (const DeviceId device : devices_.ids()) {
    if (!permitted.empty() && !std::ranges::binary_search(permitted, device)) continue;
    if (!devices_.permits(model, device) || devices_.is_lost(device)) continue;
    if (models_[index_of(model)].unloadable.contains(device)) continue;
    if (!could_load(model, device)) return;  // It is there, or on its way.
    if (!best || crowding(device) < crowding(*best)) best = device;
  }
  if (best) load(model, *best);
}

bool Pool::could_load(ModelId model, DeviceId device) const {
  const Model& state = models_[index_of(model)];
  return devices_.permits(model, device) && devices_.copy(model, device) == nullptr &&
         !state.loading.contains(device) && !state.unloadable.contains(device);
}

void Pool::load(ModelId model, DeviceId device) {
  models_[index_of(model)].loading.insert(device);
  ++placed_[index_of(device)];
  actions_.emplace_back(LoadModel{model, device});
}

void Pool::on(Loaded event) {
  models_[index_of(event.model)].loading.erase(event.device);
  if (devices_.is_lost(event.device)) return;
  const ModelSettings& model = settings(event.model);
  devices_.place(event);
  devices_.set_slack(event.model, event.device, model.highest_class, model.slo);
  // The settings may have changed meanwhile.
  fail_stranded_requests();
}

void Pool::on(LoadFailed event) {
  Model& model = models_[index_of(event.model)];
  model.loading.erase(event.device);
  model.unloadable.insert(event.device);
  --placed_[index_of(event.device)];
  if (devices_.size() > 1) place_every_model();
  fail_stranded_requests();
}

void Pool::on(DeviceLost event) {
  devices_.lose(event.device);
  place_every_model();
  fail_stranded_requests();
  for (const auto& [id, run] : runs_) {
    if (run.device != event.device) continue;
    for (const Waiting& member : run.steps) enqueue(member.request, member.step);
  }
  std::erase_if(runs_, [&](const auto& run) { return run.second.device == event.device; });
}

// Its model is on no device that it may use, nor on its way to one.
bool Pool::is_stranded(const Waiting& waiting) const {
  return devices_.copies_for(waiting).empty() &&
         std::ranges::none_of(models_[index_of(waiting.step.model)].loading, [&](DeviceId device) {
           return devices_.permits(waiting.tenant, device) && !devices_.is_lost(device);
         });
}

void Pool::fail_stranded_requests() {
  std::vector<RequestId> stranded;
  for (const auto& [key, group] : waits_.groups()) {
    if (!is_stranded(group.sample)) continue;
    for (const auto& [rank, waiting] : backlog(group.sample).line()) {
      if (waiting.step.model == group.sample.step.model) stranded.push_back(waiting.request);
    }
  }
  for (const RequestId id : stranded) {
    if (requests_.contains(id)) answer(id, Outcome::kUnavailable);
  }
}

void Pool::copy_hot_models() {
  for (const ModelId model : wanted_) models_[index_of(model)].heat.add(now_ - wanted_at_, now_);
  wanted_.clear();
  wanted_at_ = now_;
  for (const DeviceId device : devices_.ids()) {
    const std::optional<ModelId> model = model_wanted_on(device);
    if (!model || std::ranges::contains(wanted_, *model)) continue;
    if (Demand& heat = models_[index_of(*model)].heat; heat.lanes(now_) >= kHot) {
      heat = {};
      load(*model, device);
    } else {
      wanted_.push_back(*model);
      wake_by(now_ + kHeatCheck);
    }
  }
}

// A model that waits for other devices while this one could be running it.
std::optional<ModelId> Pool::model_wanted_on(DeviceId device) {
  const auto lacks = [&](const Waiting& waiting) {
    return models_[index_of(waiting.step.model)].loading.empty() &&
           could_load(waiting.step.model, device);
  };
  for (const Class each : kClasses) {
    if (queue(each).size() == 0 || devices_.count_open_lanes(device, each) == 0) continue;
    for (const auto& [turn, tenant] : queue(each).shares(device).order()) {
      if (quotas_[index_of(tenant)].spent_until() > now_) continue;
      for (const bool background : {false, true}) {
        if (const Waiting* waiting = queue(each).backlog(tenant).first(background, lacks)) {
          return waiting->step.model;
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace rateio::pool
