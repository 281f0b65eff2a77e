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

// Find its files and their footprints. Reply with Inspected.
struct InspectModel {
  ModelId model{};
  // By device: what evicting everything would leave it.
  std::vector<Bytes> room;
};

// Reply with Loaded or LoadFailed, even after LoadTimedOut.
struct LoadModel {
  ModelId model{};
  DeviceId device{};
  WeightsId weights{};
  // Working memory for trying it out.
  Bytes allowance;
};

// Stop the load if that is possible. With no device, it is the inspection that has hung.
struct LoadTimedOut {
  ModelId model{};
  std::optional<DeviceId> device;
  WeightsId weights{};
};

// The copy starts no more runs.
struct Withdrawn {
  enum class Reason { kEvicted, kQuota, kIdle, kLost };

  ModelId model{};
  DeviceId device{};
  Reason reason = Reason::kEvicted;
};

// No run is using them. Without `park`, a parked copy goes too. Reply with Unloaded.
struct UnloadModel {
  WeightsId weights{};
  DeviceId device{};
  bool park = false;
};

// More memory than evicting everything would leave.
struct Shortage {
  enum class Limit { kBudget, kQuota, kWhileLoading };

  Limit limit = Limit::kBudget;
  DeviceId device{};
  Bytes needed;
  Bytes available;
};

struct NeverFits {
  ModelId model{};
  Shortage shortage;
};

// Once: every model that was to be loaded at the start has been, or has failed, or does not fit.
struct Preloaded {};

// What has become of a copy's sequences since its last run of feeds. A parked one keeps a copy of
// its cells in host memory, and a dropped one computes them again.
struct Departures {
  std::vector<SequenceId> ended;
  std::vector<SequenceId> parked;
  std::vector<SequenceId> dropped;
};

// Reply with RunFinished, even after CancelRun. The run holds its seat on its lanes until then.
struct StartRun {
  struct Member {
    RequestId request{};
    uint32_t tag = 0;
    // For a feed: how many tokens to compute, and how many its sequence may ever have.
    uint32_t tokens = 0;
    uint32_t most_tokens = 0;
  };

  RunId run{};
  ModelId model{};
  DeviceId device{};
  // Only feeds get several: cores of the device, or its model's further cards.
  std::vector<LaneId> lanes;
  std::vector<Member> steps;
  uint32_t seat = 0;
  // The most working memory that it may hold.
  Bytes allowance = kUnlimited;
  // Set for a run of feeds.
  std::optional<Departures> departures;
};

// Quicker online runs are about to overtake this one. It goes on when they leave it the lane.
struct YieldRun {
  RunId run{};
  LaneId lane{};
  uint32_t seat = 0;
  // How many.
  uint32_t overtakers = 1;
};

// Nobody waits for this run any more, or a higher class waits for its KV cache: stop it if that is
// possible.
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
  // The one that its requests named.
  ModelId model{};
  DeviceId device{};
  Class work_class = Class::kOnline;
  Duration device_time{};
  // Another than `model` where they are flows.
  ModelId ran{};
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
  kOverTokenQuota,  // With no `retry_after`, its prompts alone are more than a minute's.
  kTimedOut,
  kCancelled,
  kModelTooLarge,
  kRunTooLarge,
  kPromptTooLarge,   // For the KV cache that its tenant's quota allows.
  kInterrupted,      // The copy that held its sequences is gone.
  kWaitedForMemory,  // For the whole load timeout.
  kUnavailable,      // No device that the tenant may use can load the model.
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
  // With kModelTooLarge, kRunTooLarge and kPromptTooLarge.
  Shortage shortage;
  // The model whose queue, load or memory the outcome is about. For a flow, it may be a stop's.
  std::optional<ModelId> about;
};

using Action =
    std::variant<InspectModel, LoadModel, LoadTimedOut, Withdrawn, UnloadModel, NeverFits,
                 Preloaded, StartRun, YieldRun, CancelRun, Charge, Waited, Answer>;

}  // namespace rateio::pool
