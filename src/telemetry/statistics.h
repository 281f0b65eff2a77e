#pragma once

#include <chrono>
#include <cstdint>
#include <map>

#include "base/units.h"

namespace rateio::telemetry {

struct Tally {
  uint64_t count = 0;
  Duration time{};

  void add(Duration more) {
    ++count;
    time += more;
  }
};

// One tenant's use of one model, in the terms of Triton's statistics extension.
struct Statistics {
  std::chrono::system_clock::time_point last_request;
  uint64_t rows = 0;
  Tally success;
  Tally failure;
  // Both count only successes.
  Tally queue;
  Tally compute;
  // The runs that the tenant had a part in, by their rows.
  std::map<uint32_t, Tally> runs;
};

}  // namespace rateio::telemetry
