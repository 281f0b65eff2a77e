// How another plugin that hands out NVIDIA's cards is told from one for other devices.
#pragma once

#include "kube/plugin/plugin.h"

namespace rateio::kube {

// The name of a resource or of a plugin's socket.
bool names_nvidia_cards(std::string_view name);

// Also where an administrator has renamed the resource.
bool is_rival(const Holding& offer);

}  // namespace rateio::kube
