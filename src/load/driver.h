// Sends a scenario's traffic, from the calling thread.
#pragma once

#include <functional>

#include "load/tally.h"
#include "load/target.h"

namespace rateio::load {

struct Progress {
  // Negative during the warm-up, and beyond `duration` while the last answers come in.
  Duration elapsed;
  Duration duration;
  uint64_t on_time = 0;
  uint64_t missed = 0;
  size_t in_flight = 0;
};

struct DriverOptions {
  // Called a few times a second. Requests wait while it runs.
  std::function<void(const Progress&)> on_progress;
  // End the run as soon as some stream can no longer keep its SLO.
  bool stop_when_lost = false;
  // Each round has prompts of its own, which no earlier one has left in the server's cache.
  size_t round = 0;
};

Measurement drive(const Scenario& scenario, const Target& target, const DriverOptions& options,
                  const Interrupt& interrupt);

}  // namespace rateio::load
