// What the pool is told. It sees ids, costs and bytes, never tensors.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "base/ids.h"
#include "base/units.h"

namespace rateio::pool {

// One unit of a request's work. A plain model's request is one step.
struct Step {
  ModelId model{};
  // Along the batch axis. At least 1.
  uint32_t rows = 1;
  // Input elements in a row, which is what run time grows with. At least 1.
  uint64_t row_size = 1;
  // Steps of one model with equal keys may share a run. One with no key runs alone.
  std::optional<uint64_t> batch_key;
  // What it holds while it waits.
  Bytes bytes;
  // Its last run failed through no known fault of its own, so it keeps its place even if late.
  bool is_retry = false;
  // The caller's own mark, which tells a request's steps apart in StartRun.
  uint32_t tag = 0;
};

struct ModelSettings {
  std::optional<Duration> slo;
  // Under overload, refuse what would miss the SLO rather than answer it late.
  bool shed = true;
  uint32_t max_queue = 4096;
};

struct DeviceSettings {
  uint32_t lanes = 1;
};

// Replaces the settings; it is also the first event. Each list is indexed by id, so it may only
// grow, and a device keeps its lanes. Lanes are numbered in the order of their devices.
struct Configured {
  std::vector<DeviceSettings> devices;
  std::vector<ModelSettings> models;
  // For each tenant.
  Bytes max_queued = mebibytes(1024);
};

struct Arrived {
  RequestId request{};
  TenantId tenant{};
  Step step;
  // When it reached the server. Its deadline counts from here.
  Time at;
  // When its answer becomes useless.
  Time expiry = kNever;
};

struct StepResult {
  bool failed = false;
  // The request is done when none of its steps is left.
  std::vector<Step> next;
  // Its reader has fallen behind, so hold its next steps back until Resumed.
  bool paused = false;
};

struct RunFinished {
  RunId run{};
  Duration device_time{};
  // It ran to its end, so how long it took says how long the next will take.
  bool complete = true;
  // In the order of StartRun::steps.
  std::vector<StepResult> results;
};

struct Resumed {
  RequestId request{};
};

// The client has gone. Harmless after the request's Answer.
struct Cancelled {
  RequestId request{};
};

struct Loaded {
  ModelId model{};
  DeviceId device{};
  // The most rows that may share a run.
  uint32_t max_batch = 1;
};

// Its runs will never finish, and nothing more may start on it.
struct DeviceLost {
  DeviceId device{};
};

using Event =
    std::variant<Configured, Arrived, RunFinished, Resumed, Cancelled, Loaded, DeviceLost>;

}  // namespace rateio::pool
