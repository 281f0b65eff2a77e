// What a workload used, in figures.
#pragma once

#include "plan/advise/census.h"

namespace rateio::plan::advise {

struct Spread {
  double mean = 0;
  uint32_t p95 = 0;
  uint32_t peak = 0;
};

// Over all of its pods and their cards. Compute is in thousandths of a whole card, also under MIG.
struct Measured {
  // None where there was no reading.
  std::optional<Spread> compute;
  std::optional<Spread> memory_mib;
  // What its compute stays within in all but one step in 1,000, and in 95% of its busy steps.
  uint32_t usual_peak = 0;
  uint32_t while_busy = 0;
  // Its memory hardly moves.
  bool is_flat = false;
  // Of one card or instance each.
  double hours = 0;
  double idle_hours = 0;
  // The part of its compute's readings that are idle.
  double idle_part = 0;
  // The time in which any of its pods has a reading.
  std::chrono::seconds observed{0};
};

// Its cost is linear in the workload's samples.
Measured measure(const History& history, const Census& census, const Workload& workload);

// Turns a track's compute into thousandths of its whole card.
double compute_scale(const Census& census, const Track& track);

}  // namespace rateio::plan::advise
