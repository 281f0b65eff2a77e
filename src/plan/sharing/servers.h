// Simulates servers that are not the pool. Each process, when it is free, runs all that waits, up
// to its largest batch.
#pragma once

#include <functional>
#include <span>

#include "plan/sharing/option.h"

namespace rateio::plan::sharing {

struct Server {
  Stream stream;
  Duration slo{};
  serving::Timing timing;
  uint32_t batch = 1;
  // Processes or cores, which share one queue.
  uint32_t lanes = 1;
  // So many times as slow as `timing`.
  double stretch = 1;
  // On cores the overhead takes a lane's time, and on a card it only delays.
  bool is_card = true;
};

// The server of a profile's row.
Server make_server(const Problem& problem, size_t service, const serving::Measurement& row);

// In seconds. Requests that arrive from `start` until `end` are counted, and none come later.
struct Window {
  double start = 0;
  double end = 0;
  // A backlog that grows could stay within the longest SLO for the whole of it.
  bool is_short = false;
};

// For about `requests` in all, or a few times as many for a long SLO or a rare model, or as many as
// the traces have.
Window window_for(std::span<const Server> servers, double requests);

// A server with a card or a part of one to itself.
Outcome simulate_alone(const Server& server, const Window& window, uint64_t seed);
// Whether that has kAttainment, found out sooner.
bool keeps_slo_alone(const Server& server, const Window& window, uint64_t seed);

// A process for each server, on a card that goes round those that have work.
serving::Served simulate_time_slices(std::span<const Server> servers, const Window& window,
                                     const Assumptions& assumptions);

// The highest value up to `top` that holds, to within 2%, if those below it hold too. `floor` is
// taken to hold, and is the answer where nothing above it does.
double highest_that_holds(double floor, double top, const std::function<bool(double)>& holds);

}  // namespace rateio::plan::sharing
