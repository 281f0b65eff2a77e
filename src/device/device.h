#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace rateio::device {

// Compute to share, as found on this machine.
struct Device {
  struct Lane {
    // The core that its thread is pinned to.
    std::optional<int> core;
  };

  std::string name;
  // For the log: "2 cores", "NVIDIA A100-SXM4-80GB".
  std::string description;
  // Set for a card or a MIG instance.
  std::optional<int> cuda_index;
  std::vector<Lane> lanes;
  // What it has in all. For cores, what this process may use of the machine's.
  Bytes total_memory;
  // What its models may take, once `reserve` has been set aside.
  Bytes budget;
  Bytes reserve;
};

}  // namespace rateio::device
