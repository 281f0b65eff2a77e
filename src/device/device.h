#pragma once

#include <optional>
#include <string>
#include <vector>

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
};

}  // namespace rateio::device
