#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "pool/events.h"
#include "pool/predictor.h"

namespace rateio::pool {

// A model on one device.
struct Copy {
  DeviceId device{};
  uint32_t max_batch = 1;
  Predictor predictor;
};

// Which lanes are free, when the others should be, and which models each device holds.
class Devices {
 public:
  void add(uint32_t lanes);
  void lose(DeviceId device);
  bool is_lost(DeviceId device) const { return at(device).lost; }
  size_t size() const { return devices_.size(); }

  // Does nothing if the device is lost or already holds the model.
  void place(ModelId model, DeviceId device, uint32_t max_batch);
  const std::vector<Copy>& copies(ModelId model) const;
  // Null where the device does not hold the model.
  const Copy* copy(ModelId model, DeviceId device) const;

  // Learns from a run of a model that the device holds.
  void observe(const Step& run, DeviceId device, Duration took);

  // Requires a free lane.
  LaneId occupy(DeviceId device, Time until);
  void release(DeviceId device, LaneId lane);

  uint32_t lanes(DeviceId device) const { return at(device).lanes; }
  uint32_t free_lanes(DeviceId device) const { return at(device).free.size(); }
  // Over the devices that hold the model.
  uint32_t lanes(ModelId model) const;
  uint32_t free_lanes(ModelId model) const;

  // When the first busy lane should finish; kNever if none is busy.
  Time next_release(DeviceId device) const;
  // When a step could be done if it went ahead of all others; kNever if no device holds its model.
  Time soonest_finish(const Step& step, Time now) const;

  // Records how long a request for the model can wait and still be on time.
  void set_slack(ModelId model, DeviceId device, std::optional<Duration> slack);
  std::optional<Duration> tightest_slack(DeviceId device) const;

 private:
  struct Device {
    uint32_t lanes = 0;
    bool lost = false;
    // The last one freed is used first, while its caches are warm.
    std::vector<LaneId> free;
    std::vector<std::pair<Time, LaneId>> busy;
    // The same entries, by model and in order.
    std::map<ModelId, Duration> slack;
    std::set<std::pair<Duration, ModelId>> slack_order;
  };

  const Device& at(DeviceId device) const { return devices_[index_of(device)]; }
  Device& at(DeviceId device) { return devices_[index_of(device)]; }

  std::vector<Device> devices_;
  std::vector<std::vector<Copy>> copies_;  // By model.
  uint32_t lane_count_ = 0;
};

}  // namespace rateio::pool
