#pragma once

#include <optional>
#include <string_view>

#include "plan/serving/profile.h"

namespace rateio::plan::serving {

struct DeviceName {
  // The same for a card and for each of its instances.
  std::string_view product;
  // None for an instance of no size that a plan can use, such as the part "1c.3g.40gb" of one.
  std::optional<uint32_t> slices;
};

// As the CUDA driver gives it: "NVIDIA A100-SXM4-80GB", or "NVIDIA A100-SXM4-80GB MIG 3g.40gb".
inline DeviceName read_device_name(std::string_view name) {
  constexpr std::string_view kMark = " MIG ";
  const size_t mark = name.rfind(kMark);
  if (mark == std::string_view::npos) return {name, kWholeDevice};
  const std::string_view size = name.substr(mark + kMark.size());
  DeviceName read{.product = name.substr(0, mark)};
  for (uint32_t slices = 1; slices <= kMostSlices; ++slices) {
    if (size.starts_with(std::to_string(slices) + "g.")) read.slices = slices;
  }
  return read;
}

}  // namespace rateio::plan::serving
