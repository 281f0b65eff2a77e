#pragma once

#include <expected>

#include "config/load.h"
#include "device/device.h"
#include "engine/permits.h"

namespace rateio::cli {

// What `serve` and `check` both start from.
struct Setup {
  config::Config config;
  std::vector<device::Device> devices;
  engine::Permits permits;
};

// Logs the config's warnings; on failure logs why, and returns the exit status.
std::expected<Setup, int> set_up(const config::Arguments& arguments);

}  // namespace rateio::cli
