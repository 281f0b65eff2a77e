// What the server spends beside the model: reading requests, scheduling, and writing answers.
#pragma once

#include "config/config.h"
#include "device/device.h"
#include "load/scenario.h"
#include "plan/serving/profile.h"

namespace rateio::profile {

// Serves the config's one model on a loopback port of this process, and sends it the scenario's one
// stream for about `length`: first a request at a time, and then enough to fill batches of `batch`.
// The process must be doing nothing else, and must ignore SIGPIPE.
Result<plan::serving::Overhead> measure_overhead(config::Config config,
                                                 const device::Device& device,
                                                 load::Scenario scenario, uint32_t batch,
                                                 Duration length);

}  // namespace rateio::profile
