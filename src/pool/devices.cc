#include "pool/devices.h"

#include <utility>

namespace rateio::pool {

void Devices::configure(const Configured& settings) {
  for (const DeviceSettings& added : std::span(settings.devices).subspan(size())) {
    Device& device = devices_.emplace_back(added.is_card);
    for (uint32_t i = 0; i < added.lanes; ++i) {
      device.lanes.emplace_back(LaneId{lane_count_++}, added.is_card);
    }
  }
  copies_.resize(settings.models.size());
  by_tenant_.clear();
  for (const TenantSettings& tenant : settings.tenants) by_tenant_.push_back(tenant.devices);
  by_model_.clear();
  for (const ModelSettings& model : settings.models) by_model_.push_back(model.devices);
}

bool Devices::permits(TenantId tenant, DeviceId device) const {
  return includes(by_tenant_[index_of(tenant)], device);
}

bool Devices::permits(ModelId model, DeviceId device) const {
  return includes(by_model_[index_of(model)], device);
}

void Devices::place(const Loaded& loaded) {
  auto known = withdrawn_.extract({loaded.model, loaded.device});
  Copy& placed = copies_[index_of(loaded.model)].emplace_back(known ? std::move(known.mapped())
                                                                    : Copy{loaded.device});
  placed.max_batch = loaded.max_batch;
  placed.runs_take_turns = loaded.runs_take_turns;
  placed.instances = loaded.instances;
  placed.is_fresh = true;
  placed.is_draining = false;
  if (loaded.capacity) placed.pace.fit(*loaded.capacity);
  if (!placed.working.empty()) return;
  for (const auto& [rows, row_size, bytes] : loaded.footprint.working) {
    placed.working.observe({rows, row_size}, bytes);
  }
}

void Devices::withdraw(ModelId model, DeviceId device) {
  std::vector<Copy>& copies = copies_[index_of(model)];
  const auto found = std::ranges::find(copies, device, &Copy::device);
  if (found == copies.end()) return;
  withdrawn_[{model, device}] = std::move(*found);
  copies.erase(found);
  set_slack(model, device, Class::kOnline, std::nullopt);
}

Copy& Devices::known_copy(ModelId model, DeviceId device) {
  Copy* held = copy(model, device);
  return held != nullptr ? *held : withdrawn_.at({model, device});
}

Copy* Devices::copy(ModelId model, DeviceId device) {
  std::vector<Copy>& copies = copies_[index_of(model)];
  const auto found = std::ranges::find(copies, device, &Copy::device);
  return found == copies.end() ? nullptr : &*found;
}

const Copy* Devices::copy(ModelId model, DeviceId device) const {
  const std::vector<Copy>& copies = copies_[index_of(model)];
  const auto found = std::ranges::find(copies, device, &Copy::device);
  return found == copies.end() ? nullptr : &*found;
}

const Copy* Devices::copy_for(const Waiting& waiting, DeviceId device) const {
  const Copy* held = copy(waiting.step.model, device);
  return held != nullptr && may_run(waiting, *held) ? held : nullptr;
}

uint32_t Devices::count_open_lanes(DeviceId device, Class work_class) const {
  return std::ranges::count_if(lanes(device),
                               [&](const Lane& lane) { return lane.is_open_to(work_class); });
}

Lane* Devices::open_lane(DeviceId device, Class work_class) {
  // Pause the lowest class, and of that the newest run, so that old ones get to finish.
  const auto harmlessness = [](const Lane& lane) {
    std::pair least(kClassCount, kNever);
    for (const Lane::Occupant& occupant : lane.occupants()) {
      least = std::min(least, std::pair(index_of(occupant.work_class), occupant.started));
    }
    return least;
  };
  Lane* best = nullptr;
  for (Lane& lane : lanes(device)) {
    if (!lane.is_open_to(work_class)) continue;
    if (lane.occupants().empty() || lane.kept_for()) return &lane;
    if (best == nullptr || harmlessness(lane) > harmlessness(*best)) best = &lane;
  }
  return best;
}

Duration Devices::busy_for(DeviceId device, Class work_class, Time now) const {
  Duration soonest = kLongestDuration;
  for (const Lane& lane : lanes(device))
    soonest = std::min(soonest, lane.busy_for(work_class, now));
  return soonest;
}

Duration Devices::shortest_outlook(DeviceId device) const {
  Duration shortest = kLongestDuration;
  for (const Lane& lane : lanes(device)) shortest = std::min(shortest, lane.shortest_outlook());
  return shortest;
}

void Devices::set_slack(ModelId model, DeviceId device, Class work_class,
                        std::optional<Duration> slack) {
  Device& state = at(device);
  std::set<std::pair<Duration, ModelId>>::node_type entry;
  const auto known = state.slack.find(model);
  if (known != state.slack.end()) {
    if (known->second.first == work_class && known->second.second == slack) return;
    entry = state.slack_order[index_of(known->second.first)].extract({known->second.second, model});
  }
  // An SLO that not even an idle device can meet asks nothing of the other models.
  if (!slack || *slack <= Duration::zero()) {
    state.slack.erase(model);
  } else if (entry.empty()) {
    state.slack[model] = {work_class, *slack};
    state.slack_order[index_of(work_class)].emplace(*slack, model);
  } else {
    known->second = {work_class, *slack};
    entry.value().first = *slack;
    state.slack_order[index_of(work_class)].insert(std::move(entry));
  }
}

std::optional<Duration> Devices::tightest_slack(DeviceId device, Class work_class,
                                                std::optional<ModelId> other_than) const {
  for (const auto& [slack, model] : at(device).slack_order[index_of(work_class)]) {
    if (model != other_than) return slack;
  }
  return std::nullopt;
}

}  // namespace rateio::pool
