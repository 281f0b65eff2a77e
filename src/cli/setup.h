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
  // As it was read, with the models that are not served too.
  config::Config known;
};

// Logs the config's warnings; on failure logs why, and returns the exit status.
std::expected<Setup, int> set_up(const config::Arguments& arguments);

// Gives the config its entries and their workers, and says which devices each may use.
Result<engine::Permits> allot(config::Config& config, const std::vector<device::Device>& devices);

void choose_log_format(const config::Arguments& arguments, const config::Config& config);

}  // namespace rateio::cli
