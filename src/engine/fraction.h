// A process that has only a part of each card, as a pod on a shared one does.
#pragma once

#include <optional>

#include "device/cuda/cards.h"
#include "device/cuda/nvml.h"

namespace rateio::engine {

// The values of RATEIO_GPU_MEMORY_MIB and CUDA_MPS_PINNED_DEVICE_MEM_LIMIT. Empty means no limit.
struct FractionLimits {
  std::string mib;
  std::string mps;

  static FractionLimits of_this_process();
};

// The least of the card's memory and the limits on it.
Result<Bytes> memory_within(const FractionLimits& limits, const device::Card& card);

// What a reading leaves unavailable of the `own` bytes that this process may have of the card.
// Neighbours take from a part only once they have filled the rest.
std::optional<Bytes> used_within(Bytes own, const device::CardReading& reading);

}  // namespace rateio::engine
