#pragma once

#include "pool/events.h"

namespace rateio::pool {

// A step's place in its tenant's line; the lowest goes first.
struct Rank {
  // It has no deadline, or can no longer meet it. Such steps go last. The others are *urgent*.
  bool background = false;
  uint8_t priority = 0;
  // The deadline. In the background, a start on a virtual clock by which models take equal turns.
  Time at;
  uint64_t sequence = 0;

  friend auto operator<=>(const Rank&, const Rank&) = default;
};

// A step that waits for a lane, with the terms of its request.
struct Waiting {
  RequestId request{};
  TenantId tenant{};
  Class work_class = Class::kOnline;
  Step step;
  Time arrived;
  Time deadline = kNever;
  Time expiry = kNever;
  bool sheddable = false;
  bool is_free = false;
  // Lane time that it will take as part of a well-filled batch.
  Duration cost{};
  // And in a run of its own, on its quickest device.
  Duration alone{};
  // Of all the devices that it may run on.
  uint32_t lanes = 1;
  Rank rank;
  // The working memory to set aside for it, after a run in which it had too little.
  Bytes memory;
  // For a feed: where its sequence lives, once it has had a seat.
  std::optional<DeviceId> device;
  // For a flow's step: the model that was asked for, and the time kept for the later stages, which
  // has been taken off `deadline` and `expiry`. One step of each stage also has what those cost.
  std::optional<ModelId> named;
  Duration later{};
  Duration later_cost{};
  // From its QueueTerms.
  Time start_by = kNever;
  uint32_t most_of_its_level = 0;
  bool goes_behind = false;

  // What it stands for in a backlog.
  Duration work() const { return cost + later_cost; }
  SequenceId sequence() const { return {request, step.tag}; }
  std::optional<Duration> slo() const {
    return deadline == kNever ? std::nullopt : std::optional(deadline - arrived);
  }
  // When it has to be finished: its deadline while it can still meet it, or its expiry.
  Time due() const { return rank.background ? expiry : std::min(deadline, expiry); }
};

// The shape of a run: its rows, each padded to the largest.
struct RunSize {
  uint32_t rows = 0;
  uint64_t row_size = 1;

  RunSize with(const Step& step) const {
    return {rows + step.rows, std::max(row_size, step.row_size)};
  }
};

}  // namespace rateio::pool
