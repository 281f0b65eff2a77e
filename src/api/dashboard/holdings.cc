#include "api/dashboard/holdings.h"

#include <algorithm>

namespace rateio::api::dashboard {
namespace {

// A KV cache goes by its cells, and weights to the tenant whose quota they count against. Where
// several use them, that changes with every request.
void share_out(const Window& window, const engine::Occupancy& occupancy,
               const engine::Occupancy::Weights& weights, Holdings& all) {
  uint64_t cells = 0;
  std::map<TenantId, uint64_t> held;
  for (const telemetry::CacheUse& use : occupancy.caches) {
    if (use.device != weights.device || !std::ranges::contains(weights.models, use.model)) continue;
    cells += use.cells;
    for (const auto& [tenant, own] : use.by_tenant) held[tenant] += own.cells;
  }
  uint64_t left = weights.bytes.count;
  const auto give = [&](uint64_t& to, uint64_t bytes) {
    to += std::min(bytes, left);
    left -= std::min(bytes, left);
  };
  for (const auto& [tenant, own] : held) {
    give(all.holders[tenant].memory, weights.cache.count / std::max<uint64_t>(1, cells) * own);
  }
  const uint64_t bare = (weights.bytes - std::min(weights.bytes, weights.cache)).count;
  if (window.is_shared(weights.models)) {
    give(all.shared, bare);
  } else if (weights.holder) {
    give(all.holders[*weights.holder].memory, bare);
  }
  all.unclaimed += left;
}

}  // namespace

void Holder::add(const Holder& more) {
  time.present += more.time.present;
  time.columns.resize(std::max(time.columns.size(), more.time.columns.size()));
  for (size_t i = 0; i < more.time.columns.size(); ++i) time.columns[i] += more.time.columns[i];
  memory += more.memory;
}

Holdings holdings_of(const Window& window, const engine::Occupancy& occupancy, DeviceId device) {
  Holdings all;
  for (auto& [tenant, share] : window.shares(device)) all.holders[tenant].time = std::move(share);
  for (const engine::Occupancy::Weights& weights : occupancy.weights) {
    if (weights.device == device) share_out(window, occupancy, weights, all);
  }
  return all;
}

}  // namespace rateio::api::dashboard
