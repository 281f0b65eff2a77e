// What one key may see, as the JSON that docs/dashboard.md describes.
#pragma once

#include "api/dashboard/window.h"
#include "engine/accountant.h"
#include "engine/rollouts.h"
#include "telemetry/upstream_metrics.h"

namespace rateio::api::dashboard {

struct Scene {
  const Window& window;
  const std::vector<device::Device>& devices;
  // Its catalog has every id of the window's, and the viewer's.
  engine::Occupancy occupancy;
  engine::Spending spending;
  std::vector<engine::RolloutStatus> rollouts;
  std::vector<telemetry::UpstreamMetrics::Server> upstreams;
};

// With no `viewer` it shows everything. A tenant sees its own, and of other tenants only sums.
std::string encode_view(const Scene& scene, std::optional<TenantId> viewer);

}  // namespace rateio::api::dashboard
