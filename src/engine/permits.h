#pragma once

#include <vector>

#include "base/ids.h"
#include "config/config.h"
#include "device/device.h"

namespace rateio::engine {

// The devices that each tenant and each model may use, by its id. Every list is sorted and none is
// empty. A model has only devices that one of its tenants has, and one in common with each of them.
struct Permits {
  std::vector<std::vector<DeviceId>> tenants;
  std::vector<std::vector<DeviceId>> models;
  // By model: the further cards that it is sharded over, if any. It then has one entry in `models`.
  std::vector<std::vector<DeviceId>> wings;
};

// Resolves the config's device names, and takes each dedicated tenant's devices from all others.
Result<Permits> permit_devices(const config::Config& config,
                               const std::vector<device::Device>& devices);

}  // namespace rateio::engine
