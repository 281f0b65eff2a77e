#include "pool/devices.h"

#include <algorithm>

namespace rateio::pool {

void Devices::add(uint32_t lanes) {
  Device& device = devices_.emplace_back();
  device.lanes = lanes;
  lane_count_ += lanes;
  for (uint32_t i = 1; i <= lanes; ++i) device.free.push_back(LaneId{lane_count_ - i});
}

void Devices::lose(DeviceId device) {
  at(device) = {.lost = true};
  for (std::vector<Copy>& copies : copies_) {
    std::erase_if(copies, [&](const Copy& held) { return held.device == device; });
  }
}

void Devices::place(ModelId model, DeviceId device, uint32_t max_batch) {
  if (is_lost(device) || copy(model, device) != nullptr) return;
  if (index_of(model) >= copies_.size()) copies_.resize(index_of(model) + 1);
  copies_[index_of(model)].push_back({.device = device, .max_batch = max_batch});
}

const std::vector<Copy>& Devices::copies(ModelId model) const {
  static const std::vector<Copy> none;
  return index_of(model) < copies_.size() ? copies_[index_of(model)] : none;
}

const Copy* Devices::copy(ModelId model, DeviceId device) const {
  const auto found = std::ranges::find(copies(model), device, &Copy::device);
  return found == copies(model).end() ? nullptr : &*found;
}

void Devices::observe(const Step& run, DeviceId device, Duration took) {
  std::ranges::find(copies_[index_of(run.model)], device, &Copy::device)
      ->predictor.observe(run.rows, run.row_size, took);
}

LaneId Devices::occupy(DeviceId device, Time until) {
  const LaneId lane = at(device).free.back();
  at(device).free.pop_back();
  at(device).busy.emplace_back(until, lane);
  return lane;
}

void Devices::release(DeviceId device, LaneId lane) {
  std::erase_if(at(device).busy, [&](const auto& busy) { return busy.second == lane; });
  at(device).free.push_back(lane);
}

uint32_t Devices::lanes(ModelId model) const {
  uint32_t count = 0;
  for (const Copy& held : copies(model)) count += lanes(held.device);
  return count;
}

uint32_t Devices::free_lanes(ModelId model) const {
  uint32_t count = 0;
  for (const Copy& held : copies(model)) count += free_lanes(held.device);
  return count;
}

Time Devices::next_release(DeviceId device) const {
  return at(device).busy.empty() ? kNever : std::ranges::min(at(device).busy).first;
}

Time Devices::soonest_finish(const Step& step, Time now) const {
  Time soonest = kNever;
  for (const Copy& held : copies(step.model)) {
    const Time start = free_lanes(held.device) > 0 ? now : std::max(now, next_release(held.device));
    soonest = std::min(soonest, start + held.predictor.typical(step.rows, step.row_size));
  }
  return soonest;
}

void Devices::set_slack(ModelId model, DeviceId device, std::optional<Duration> slack) {
  Device& state = at(device);
  if (const auto old = state.slack.extract(model)) state.slack_order.erase({old.mapped(), model});
  // An SLO that not even an idle device can meet asks nothing of the other models.
  if (!slack || *slack <= Duration::zero()) return;
  state.slack.emplace(model, *slack);
  state.slack_order.emplace(*slack, model);
}

std::optional<Duration> Devices::tightest_slack(DeviceId device) const {
  if (at(device).slack_order.empty()) return std::nullopt;
  return at(device).slack_order.begin()->first;
}

}  // namespace rateio::pool
