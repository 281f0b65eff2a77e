// What the engine and a worker say to each other: ids, settings and tensor bytes, and no pointer to
// the other's state, so that a worker could as well be another process.
#pragma once

#include <variant>

#include "backend/batch.h"
#include "base/ids.h"
#include "engine/served_model.h"

namespace rateio::engine {

struct LoadOrder {
  ModelId model{};
  DeviceId device{};
  config::Model settings;
};

struct LoadReport {
  ModelId model{};
  DeviceId device{};
  Result<ServedModel> served;
  Duration took{};
};

// For a model that has been reported loaded on the lane's device, and a lane that is free.
struct RunOrder {
  RunId run{};
  ModelId model{};
  LaneId lane{};
  std::vector<std::shared_ptr<const backend::Tensors>> inputs;
};

// It may overtake its RunOrder. The run is still reported.
struct CancelOrder {
  RunId run{};
  LaneId lane{};
};

struct RunReport {
  RunId run{};
  DeviceId device{};
  // In the order of RunOrder::inputs.
  Result<std::vector<backend::Tensors>> outputs;
  Time started;
  Duration took{};
  // On cores, the CPU time of the lane's thread. On a card, all of `took`.
  Duration device_time{};
};

using Order = std::variant<LoadOrder, RunOrder, CancelOrder>;
using Report = std::variant<LoadReport, RunReport>;

}  // namespace rateio::engine
