// What the engine and a worker say to each other: ids, settings and tensor bytes, and no pointer to
// the other's state, so that a worker could as well be another process.
#pragma once

#include <variant>

#include "backend/batch.h"
#include "base/ids.h"
#include "engine/served_model.h"
#include "pool/actions.h"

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

// For a model that has been reported loaded on the lane's device, and a seat that is free.
struct RunOrder {
  RunId run{};
  ModelId model{};
  LaneId lane{};
  uint32_t seat = 0;
  std::vector<std::shared_ptr<const backend::Tensors>> inputs;
};

// Either may come before its RunOrder. A cancelled run is still reported.
using YieldOrder = pool::YieldRun;
using CancelOrder = pool::CancelRun;

struct RunReport {
  RunId run{};
  // In the order of RunOrder::inputs.
  Result<std::vector<backend::Tensors>> outputs;
  Time started;
  Duration took{};
  // The part of `took` for which it made way for others.
  Duration paused{};
  // On cores, the CPU time of the lane's thread. On a card, all of `took`.
  Duration device_time{};
};

using Order = std::variant<LoadOrder, RunOrder, YieldOrder, CancelOrder>;
using Report = std::variant<LoadReport, RunReport>;

}  // namespace rateio::engine
