// What the pool decides. The engine, or a simulator, carries each out in order.
#pragma once

#include <variant>
#include <vector>

#include "base/ids.h"
#include "base/units.h"

namespace rateio::pool {

// Reply with Loaded if it succeeds.
struct LoadModel {
  ModelId model{};
  DeviceId device{};
};

// Reply with RunFinished, even after CancelRun. The run holds its lanes until then.
struct StartRun {
  struct Member {
    RequestId request{};
    uint32_t tag = 0;
  };

  RunId run{};
  ModelId model{};
  DeviceId device{};
  std::vector<LaneId> lanes;
  std::vector<Member> steps;
};

// Nobody waits for this run any more: stop it if that is possible.
struct CancelRun {
  RunId run{};
  // The first of its lanes.
  LaneId lane{};
};

// A tenant's part of a run. The charges for a run add up to its device time exactly, whatever
// became of its requests.
struct Charge {
  TenantId tenant{};
  ModelId model{};
  DeviceId device{};
  Duration device_time{};
};

enum class Outcome {
  kDone,
  kFailed,
  kShed,
  kQueueFull,
  kQueuedBytesFull,
  kTimedOut,
  kCancelled,
  kUnavailable,  // The model is on no device.
};

// The end of a request. Each that arrives gets exactly one.
struct Answer {
  RequestId request{};
  Outcome outcome = Outcome::kDone;
  // Its bill: its part of every run that it was in.
  Duration device_time{};
  // With a refusal, how long the work now waiting will take.
  Duration backlog{};
};

using Action = std::variant<LoadModel, StartRun, CancelRun, Charge, Answer>;

}  // namespace rateio::pool
