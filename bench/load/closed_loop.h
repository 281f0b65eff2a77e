#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/units.h"
#include "load/client.h"
#include "timing/window.h"

namespace rateio::bench {

struct Load {
  // On 127.0.0.1.
  uint16_t port = 0;
  size_t connections = 1;
  Duration warmup{};
  Duration length{};
  // The run fails when this long passes with no answer on any connection.
  Duration patience{};
  std::function<std::unique_ptr<Client>()> make_client;
};

struct Outcome {
  Window window;
  // The part of a core that the generator used. Near 1, it is the generator that was measured.
  double cpu = 0;
};

// Keeps one request in flight on each connection until the window closes, then waits for the last
// answers, so that the server is idle on return. The first failure ends the run.
Result<Outcome> run_closed_loop(const Load& load);

}  // namespace rateio::bench
