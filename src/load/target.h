// A server that has been found to take a scenario's requests.
#pragma once

#include <atomic>

#include "load/openai_requests.h"
#include "net/client_socket.h"

namespace rateio::load {

// Set, from anywhere, to end the work within a tenth of a second.
using Interrupt = std::atomic<bool>;
inline constexpr Duration kLongestSleep = std::chrono::milliseconds(100);

struct Target {
  net::Peer peer;
  // Each has one entry for each stream. KServe's have requests, and the others a recipe.
  std::vector<std::vector<net::ClientRequest>> requests;
  std::vector<Recipe> recipes;
  // None where the server refused the trial requests.
  std::vector<std::optional<Duration>> lone_latencies;
};

// Connects, reads each model's metadata, encodes the requests and tries a few. Leaves each stream
// with one API. The error is kInvalid where the scenario is at fault.
Result<Target> prepare(Scenario& scenario, const Interrupt& interrupt);

// Waits, for up to the timeout a stream, until the server has worked off what it was sent.
void settle(const Scenario& scenario, const Target& target, const Interrupt& interrupt);

}  // namespace rateio::load
