#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <unordered_map>
#include <vector>

#include "pool/lane.h"
#include "pool/pace.h"
#include "pool/predictor.h"
#include "pool/working_memory.h"

namespace rateio::pool {

// A model on one device.
struct Copy {
  DeviceId device{};
  uint32_t max_batch = 1;
  bool runs_take_turns = false;
  Predictor predictor;
  WorkingMemory working;
  // It has not run since it was loaded.
  bool is_fresh = true;
  // For a language model's feeds.
  Pace pace;
  // It has been withdrawn, and stays only for the sequences that it holds.
  bool is_draining = false;
  std::optional<uint32_t> instances;

  bool takes(const Waiting& step) const {
    return step.device ? step.device == device : !is_draining;
  }
  Duration typical(const Step& step) const {
    return step.is_feed() ? pace.alone(step) : predictor.typical(step.rows, step.row_size);
  }
  Duration promise(const Step& step) const {
    return step.is_feed() ? pace.alone(step) : predictor.promise(step.rows, step.row_size);
  }
  Duration typical(RunSize run) const { return predictor.typical(run.rows, run.row_size); }
  Duration promise(RunSize run) const { return predictor.promise(run.rows, run.row_size); }
};

// The devices' lanes, which models each device holds, and who may use it.
class Devices {
 public:
  void configure(const Configured& settings);
  // Requires that its copies have been withdrawn.
  void lose(DeviceId device) { at(device) = {}; }

  size_t size() const { return devices_.size(); }
  auto ids() const {
    return std::views::iota(uint32_t{0}, static_cast<uint32_t>(size())) |
           std::views::transform([](uint32_t index) { return DeviceId{index}; });
  }

  bool is_card(DeviceId device) const { return at(device).is_card; }
  bool permits(TenantId tenant, DeviceId device) const;
  bool permits(ModelId model, DeviceId device) const;
  bool is_stray(const Waiting& waiting) const {
    return are_apart(by_tenant_[index_of(waiting.tenant)], by_model_[index_of(waiting.step.model)]);
  }

  // Requires that the device does not hold the model.
  void place(const Loaded& loaded);
  // What has been learnt of the copy is kept for its next load.
  void withdraw(ModelId model, DeviceId device);
  // Requires that it is on the device, or has been.
  Copy& known_copy(ModelId model, DeviceId device);
  // Null where the device does not hold the model.
  Copy* copy(ModelId model, DeviceId device);
  const Copy* copy(ModelId model, DeviceId device) const;
  // The same, and null too where the step may not run there.
  const Copy* copy_for(const Waiting& waiting, DeviceId device) const;
  std::span<const Copy> copies(ModelId model) const { return copies_[index_of(model)]; }
  // The copies that the step may run on.
  auto copies_for(const Waiting& waiting) const {
    return copies_[index_of(waiting.step.model)] |
           std::views::filter(
               [this, &waiting](const Copy& held) { return may_run(waiting, held); });
  }

  // A lost device has none.
  std::span<Lane> lanes(DeviceId device) { return at(device).lanes; }
  std::span<const Lane> lanes(DeviceId device) const { return at(device).lanes; }
  uint32_t count_open_lanes(DeviceId device, Class work_class) const;
  // The one where a run of the class does least harm, or null.
  Lane* open_lane(DeviceId device, Class work_class);
  // How long until some lane is open to the class.
  Duration busy_for(DeviceId device, Class work_class, Time now) const;

  // The least of its lanes' shortest_outlook().
  Duration shortest_outlook(DeviceId device) const;

  // Records how long a request for the model can wait and still be on time.
  void set_slack(ModelId model, DeviceId device, Class work_class, std::optional<Duration> slack);
  const std::set<std::pair<Duration, ModelId>>& by_slack(DeviceId device, Class work_class) const {
    return at(device).slack_order[index_of(work_class)];
  }
  std::optional<Duration> tightest_slack(DeviceId device, Class work_class,
                                         std::optional<ModelId> other_than = {}) const;

 private:
  struct Device {
    bool is_card = false;

    std::vector<Lane> lanes;
    // The same entries, by model and in order.
    std::unordered_map<ModelId, std::pair<Class, Duration>> slack;
    ByClass<std::set<std::pair<Duration, ModelId>>> slack_order;
  };

  // A step that is bound to its device was permitted there when it was bound.
  bool may_run(const Waiting& waiting, const Copy& held) const {
    if (!held.takes(waiting)) return false;
    return waiting.device || (permits(waiting.step.model, held.device) &&
                              (permits(waiting.tenant, held.device) || is_stray(waiting)));
  }

  const Device& at(DeviceId device) const { return devices_[index_of(device)]; }
  Device& at(DeviceId device) { return devices_[index_of(device)]; }

  std::vector<Device> devices_;
  std::vector<std::vector<Copy>> copies_;  // By model.
  std::map<std::pair<ModelId, DeviceId>, Copy> withdrawn_;
  // The devices permitted, as in the settings.
  std::vector<std::vector<DeviceId>> by_tenant_;
  std::vector<std::vector<DeviceId>> by_model_;
  uint32_t lane_count_ = 0;
};

}  // namespace rateio::pool
