// What the pool decides. The engine, or a simulator, carries each out in order.
#pragma once

#include <variant>
#include <vector>

#include "pool/settings.h"

namespace rateio::pool {

// A lane has a seat for each run that it can hold at once: some for online runs, of which the last
// to start goes on, and then one for each lower class.
inline constexpr uint32_t kOnlineSeats = 3;
inline constexpr uint32_t kSeats = kOnlineSeats + kClassCount - 1;

// Reply with Loaded or LoadFailed.
struct LoadModel {
  ModelId model{};
  DeviceId device{};
};

// Reply with RunFinished, even after CancelRun. The run holds its seat on its lanes until then.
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
  uint32_t seat = 0;
};

// Quicker online runs are about to overtake this one. It goes on when they leave it the lane.
struct YieldRun {
  RunId run{};
  LaneId lane{};
  uint32_t seat = 0;
  // How many.
  uint32_t overtakers = 1;
};

// Nobody waits for this run any more: stop it if that is possible.
struct CancelRun {
  RunId run{};
  // The first of its lanes.
  LaneId lane{};
  uint32_t seat = 0;
};

// A tenant's part of a run. The charges for a run add up to its device time exactly, whatever
// became of its requests.
struct Charge {
  TenantId tenant{};
  ModelId model{};
  DeviceId device{};
  Class work_class = Class::kOnline;
  Duration device_time{};
};

// Time that a tenant's steps spent waiting or paused while `holder` had the device.
struct Waited {
  TenantId tenant{};
  TenantId holder{};
  Duration time{};
};

enum class Outcome {
  kDone,
  kFailed,
  kShed,
  kQueueFull,
  kQueuedBytesFull,
  kOverRateQuota,
  kOverDeviceTimeQuota,
  kOverQueuedQuota,
  kTimedOut,
  kCancelled,
  kUnavailable,  // The model is on no device that the tenant may use.
};

// Why a request missed its SLO.
enum class Cause { kOwnLoad, kNeighbour, kColdLoad, kSlowRun };

// The end of a request. Each that arrives gets exactly one.
struct Answer {
  RequestId request{};
  Outcome outcome = Outcome::kDone;
  // Its bill: its part of every run that it was in.
  Duration device_time{};
  // With a refusal, how long until the same request could be admitted.
  Duration retry_after{};
  // How long it waited for its model to be loaded.
  Duration load{};
  Class served_as = Class::kOnline;
  // Means nothing where the request had no SLO, or met it.
  Cause cause = Cause::kOwnLoad;
};

using Action = std::variant<LoadModel, StartRun, YieldRun, CancelRun, Charge, Waited, Answer>;

}  // namespace rateio::pool
