// Residency's account of what runs and sequences hold, and of what they could have.
#include <algorithm>

#include "pool/residency.h"

namespace rateio::pool {

Residency::Lease Residency::begin_run(ModelId model, DeviceId device, TenantId tenant,
                                      Class work_class, Bytes memory) {
  Holding& holding = at(device).holdings.at(weights_of(model));
  ++holding.runs[index_of(work_class)];
  holding.has_run = true;
  holding.last_used = now_;
  // Weights that several tenants use count against the latest who can afford them, so that nobody
  // pays on for a model that only others still want.
  if (holding.entry.holder != tenant && !holding.entry.is_pinned &&
      holding.entry.charged() + memory <= ledger_.room(tenant)) {
    holding.is_taken_over = true;
    ledger_.change(device, holding.entry, [&](MemoryLedger::Entry& entry) {
      holding.last_holder = std::exchange(entry.holder, tenant);
    });
  }
  at(device).runs.emplace_back(now_, memory);
  return {weights_of(model), holding.serial, work_class, now_,
          ledger_.grant(device, tenant, memory, now_)};
}

void Residency::end_run(const Lease& lease) {
  ledger_.release(lease.memory);
  const DeviceId device = lease.memory.device;
  auto& runs = at(device).runs;
  const auto own = std::ranges::find(runs, std::pair(lease.started, lease.memory.reserved));
  if (own != runs.end()) runs.erase(own);
  let_go({device, lease.weights, lease.holding, lease.work_class});
}

Residency::Hold Residency::hold(ModelId model, DeviceId device, Class work_class) {
  Holding& holding = at(device).holdings.at(weights_of(model));
  ++holding.runs[index_of(work_class)];
  return {device, weights_of(model), holding.serial, work_class};
}

void Residency::let_go(const Hold& hold) {
  const auto found = at(hold.device).holdings.find(hold.weights);
  if (found == at(hold.device).holdings.end() || found->second.serial != hold.holding) return;
  --found->second.runs[index_of(hold.work_class)];
  found->second.last_used = now_;
  if (is_short_of_room_) wake();
  unload_if_drained(hold.device, hold.weights);
}

Bytes Residency::most_for_cells(ModelId model, TenantId tenant, DeviceId device) const {
  const Holding* holding = holding_of(model, device);
  // It may take the weights over at its next run.
  const bool may_pay = holding != nullptr && !holding->entry.is_pinned;
  return less_or_zero(ledger_.ceiling(tenant), may_pay ? holding->entry.charged() : Bytes{});
}

Bytes Residency::room_for(const Waiting& waiting, DeviceId device) const {
  const auto beside = [&](const Claim& claim, Bytes room) {
    if (claim.of == key_of(waiting) || std::get<Class>(claim.of) > waiting.work_class) return room;
    const Bytes spared = claim.spares_small_runs ? ledger_.least_headroom(device) : Bytes{};
    return std::max(less_or_zero(room, claim.bytes), std::min(room, spared));
  };
  const std::optional<Claim>& on_device = at(device).round.claim;
  const auto of_quota = quota_claims_.find(waiting.tenant);
  const Bytes free = ledger_.room(device);
  const Bytes allowed = ledger_.room(waiting.tenant);
  return std::min(on_device ? beside(*on_device, free) : free,
                  of_quota != quota_claims_.end() ? beside(of_quota->second, allowed) : allowed);
}

Shortage Residency::most_for_a_run(ModelId model, TenantId tenant, DeviceId device) const {
  const Holding* holding = holding_of(model, device);
  const MemoryLedger::Entry entry =
      holding != nullptr && !holding->entry.is_pinned && !holding->entry.is_hung
          ? holding->entry
          : MemoryLedger::Entry{};
  const Bytes on_device = less_or_zero(ledger_.ceiling(device), entry.weights);
  const Bytes of_quota =
      less_or_zero(ledger_.ceiling(tenant), entry.holder == tenant ? entry.charged() : Bytes{});
  return {.limit = of_quota < on_device ? Shortage::Limit::kQuota : Shortage::Limit::kBudget,
          .device = device,
          .available = std::min(on_device, of_quota)};
}

}  // namespace rateio::pool
