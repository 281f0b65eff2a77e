// Who has a device's time and memory.
#pragma once

#include "api/dashboard/window.h"

namespace rateio::api::dashboard {

struct Holder {
  Share time;
  uint64_t memory = 0;

  void add(const Holder& more);
};

struct Holdings {
  std::map<TenantId, Holder> holders;
  // Bytes of weights that several tenants use, and that none does.
  uint64_t shared = 0;
  uint64_t unclaimed = 0;
};

Holdings holdings_of(const Window& window, const engine::Occupancy& occupancy, DeviceId device);

}  // namespace rateio::api::dashboard
