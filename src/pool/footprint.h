#pragma once

#include <vector>

#include "base/ids.h"
#include "base/units.h"

namespace rateio::pool {

// What a model's weights take of one device.
struct Footprint {
  // The most that one run held at once, beside the weights.
  struct Working {
    uint32_t rows = 1;
    // Input elements in a row.
    uint64_t row_size = 1;
    Bytes bytes;
  };

  struct Wing {
    DeviceId device{};
    Bytes bytes;
  };

  // While it is resident.
  Bytes weights;
  // The most that its next load will hold at once, the weights included.
  Bytes load_peak;
  // How long a load takes once its graph is cached.
  Duration reload_time{};
  // The host memory that parking it takes. Zero where it cannot be parked.
  Bytes parked;
  std::vector<Working> working;
  // Otherwise it is an estimate from the size of its files.
  bool is_measured = false;
  // The part of `weights` that is a KV cache. Its cells count against whoever uses them.
  Bytes cache;
  // What it takes of further cards, which work with this one.
  std::vector<Wing> wings;

  Bytes charged() const { return weights > cache ? weights - cache : Bytes{}; }
};

}  // namespace rateio::pool
