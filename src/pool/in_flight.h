// What the pool keeps of a request until its answer, and of a run until its end.
#pragma once

#include "pool/itinerary.h"
#include "pool/residency.h"

namespace rateio::pool {

struct Request {
  // What each of its steps inherits. A flow's `step` is like those of its dearest stop.
  Waiting terms;
  // Empty unless it is a flow.
  Itinerary itinerary;
  // Waiting, paused or running.
  uint32_t open_steps = 1;
  bool paused = false;
  std::vector<Step> held_back;
  Duration device_time{};
  // Where its time has gone. Of `running`, some was beyond what had been promised, and some was
  // in a copy's first run.
  Delays delays;
  Duration running{};
  Duration overrun{};
  Duration cold_run{};
  // The last that it was in.
  std::optional<RunId> run;
  // For a language model, as of its first token.
  std::optional<Cause> cause;
  // Of its tenant's quota, until it begins.
  uint64_t unused_tokens = 0;
};

// A lane, by its place within its device.
struct Place {
  DeviceId device{};
  size_t lane = 0;
};

struct Run {
  // A tenant in the run.
  struct Part {
    TenantId tenant{};
    uint32_t steps = 0;
    double fraction = 0;
    Duration estimate{};
    Duration bill{};
  };

  DeviceId device{};
  size_t lane = 0;  // Within the device.
  std::vector<Place> more_lanes;
  uint32_t seat = 0;
  // The first is the one that it was built around.
  std::vector<Waiting> steps;
  std::vector<Part> parts;
  RunSize size;
  Duration promised{};
  // The earliest deadline of its urgent steps.
  Time deadline = kNever;
  // The first since its copy was loaded.
  bool is_cold = false;
  uint32_t most_overtakers = 0;
  Duration behind_others{};
  bool cancelled = false;
  Residency::Lease lease;
};

}  // namespace rateio::pool
