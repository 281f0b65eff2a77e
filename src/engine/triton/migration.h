// What of a Triton config has no effect on this machine.
#pragma once

#include <span>

#include "config/triton/options.h"
#include "device/device.h"
#include "engine/permits.h"

namespace rateio::engine {

bool is_preferred(const config::Preference& preference, const device::Device& device);

// `permitted` is where the model may run.
std::vector<config::IgnoredField> list_ignored(const config::Model& model,
                                               std::span<const device::Device> devices,
                                               std::span<const DeviceId> permitted);

// Adds one warning for each field, which names the models that set it.
void warn_of_ignored_fields(config::Config& config, std::span<const device::Device> devices,
                            const Permits& permits);

}  // namespace rateio::engine
