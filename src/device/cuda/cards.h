#pragma once

#include <span>
#include <string_view>

#include "base/error.h"
#include "device/device.h"

namespace rateio::device {

// A card or a MIG instance, as the CUDA driver shows it to this process.
struct Card {
  int index = 0;
  std::string product;
  // In lower case, with no "GPU-" or "MIG-" before it.
  std::string uuid;
  Bytes memory;
};

// Fails, saying why, where there is no driver or it cannot start.
Result<std::vector<Card>> list_cards(const char* driver_library = "libcuda.so.1");

// `id` is an index, or a UUID as nvidia-smi prints it.
Result<Device> open_card(std::string name, std::string_view id, std::span<const Card> cards);

}  // namespace rateio::device
