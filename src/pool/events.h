// What the pool is told. It sees ids, costs and bytes, never tensors.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "pool/settings.h"

namespace rateio::pool {

// One unit of a request's work. A plain model's request is one step.
struct Step {
  ModelId model{};
  // Along the batch axis. At least 1.
  uint32_t rows = 1;
  // Input elements in a row, which is what run time grows with. At least 1.
  uint64_t row_size = 1;
  // Steps of one model with equal keys may share a run, in which every row is padded to the
  // largest. One with no key runs alone.
  std::optional<uint64_t> batch_key;
  // What it holds while it waits.
  Bytes bytes;
  // Its last run failed through no known fault of its own, so it keeps its place even if late.
  bool is_retry = false;
  // The caller's own mark, which tells a request's steps apart in StartRun.
  uint32_t tag = 0;
};

struct Arrived {
  RequestId request{};
  TenantId tenant{};
  Step step;
  // When it reached the server. Its deadline counts from here.
  Time at;
  // When its answer becomes useless.
  Time expiry = kNever;
  // It runs in the lowest of this class, its tenant's and its model's.
  Class asked_class = Class::kOnline;
  // Among its own tenant's requests, the lowest goes first.
  uint8_t priority = 0;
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
  // On cores, its CPU time. On a card, from its start to its end.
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
  // It can have only one run at a time.
  bool runs_take_turns = false;
};

struct LoadFailed {
  ModelId model{};
  DeviceId device{};
};

// Its runs will never finish, and nothing more may start on it.
struct DeviceLost {
  DeviceId device{};
};

// The server is about to stop, so nothing may wait for a quota.
struct Draining {};

using Event = std::variant<Configured, Arrived, RunFinished, Resumed, Cancelled, Loaded, LoadFailed,
                           DeviceLost, Draining>;

}  // namespace rateio::pool
