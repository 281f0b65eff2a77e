#pragma once

#include <functional>

#include "pool/pace.h"
#include "pool/residency.h"

namespace rateio::pool {

struct Sequence {
  // Its next feed.
  Waiting next;
  // Its prompt and what it has gained, each of which needs a cell; and the most that it may have.
  uint32_t tokens = 0;
  uint32_t most_tokens = 0;
  bool is_seated = false;
  // When it was last seated, or lined up.
  Time since;
  // Its copy knows of it.
  bool has_run = false;
  // Host memory that holds its cells.
  Bytes parked;
  // From its first seat to its end.
  std::optional<Residency::Hold> hold;
};

// The KV cache of one copy: who has a seat in it, and who would have to give one up.
struct Stage {
  struct Rules {
    Time now;
    // For the newcomer's class.
    uint32_t seats = 1;
    // A sequence is not put out by its own class, for cells, sooner than this.
    Duration least_stay{};
    std::function<double(TenantId)> share;
    // Its quota lets it do nothing for now.
    std::function<bool(TenantId)> is_held_back;
  };

  uint64_t cells_used(std::optional<TenantId> tenant = {}) const;
  // One token for each seated sequence of the class.
  Tokens decodes(Class work_class) const;

  // Who must go for the newcomer to have a seat: nobody where there is room, and nothing where it
  // has no claim to any.
  std::optional<std::vector<Sequence*>> make_way_for(const Sequence& newcomer,
                                                     const Rules& rules) const;
  // Who goes first when the cache overflows, or that tenant's quota does. Null with nobody seated.
  Sequence* first_to_go(const Rules& rules, std::optional<TenantId> tenant = {}) const;

  ModelId model{};
  DeviceId device{};
  Capacity capacity;
  std::vector<Sequence*> seated;
  // Those that are seated, or have been and are not over.
  uint32_t residents = 0;
  // A copy computes one run of feeds at a time.
  std::optional<RunId> run;
  // Since the last: the time given to new requests, and whether that one embedded.
  Duration spent_opening{};
  bool embedded_last = false;
  // The highest class that would have a seat now, but for that run.
  std::optional<Class> wanted_by;
  // Since when it has been reading prompts with nothing to show for it, and when a long run of them
  // was last stopped for another tenant.
  Time reading_since = kNever;
  Time stopped_at = Time::min();
  Departures departures;
  // Wide runs in a row whose threads were mostly off their cores, and what follows from that.
  uint32_t starved_runs = 0;
  size_t narrow_lanes = 1;
  Time narrow_until = Time::min();
  // The most that others have held one of its runs up of late.
  Duration disturbance{};
  // Host memory for parked cells, and the part of it whose sequences have ended since the last run.
  Bytes parked;
  Bytes lingering;
};

}  // namespace rateio::pool
