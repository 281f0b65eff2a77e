#include "pool/memory_ledger.h"

#include <algorithm>

namespace rateio::pool {
namespace {

// Headroom is what runs have wanted at once within this time, between these parts of the limit.
constexpr Duration kHeadroomMemory = std::chrono::seconds(60);
constexpr uint64_t kLeastHeadroomOneIn = 64;
constexpr uint64_t kMostHeadroomOneIn = 4;

// A reading may have been taken this long before it is told.
constexpr Duration kOldestReading = std::chrono::milliseconds(200);

void add(Bytes& total, Bytes bytes, int sign) { total = sign > 0 ? total + bytes : total - bytes; }

}  // namespace

void MemoryLedger::configure(const Configured& settings) {
  devices_.resize(settings.devices.size());
  for (size_t i = 0; i < devices_.size(); ++i) devices_[i].settings = settings.devices[i];
  tenants_.resize(settings.tenants.size());
  for (size_t i = 0; i < tenants_.size(); ++i) {
    tenants_[i].quota = settings.tenants[i].quota.memory.value_or(kUnlimited);
  }
}

void MemoryLedger::count(DeviceId device, const Entry& entry, int sign) {
  const auto add_to = [&](Totals& totals, Bytes weights, Bytes loading) {
    add(totals.weights, weights, sign);
    add(totals.loading, loading, sign);
    add(entry.is_hung ? totals.fixed : totals.passing, loading, sign);
    if (entry.is_pinned || entry.is_hung) add(totals.fixed, weights, sign);
    if (entry.is_leaving) add(totals.leaving, weights, sign);
  };
  add_to(at(device).totals, entry.weights, entry.loading);
  if (entry.holder) add_to(tenants_[index_of(*entry.holder)].totals, entry.charged(), {});
}

MemoryLedger::Grant MemoryLedger::grant(DeviceId device, TenantId tenant, Bytes bytes, Time now) {
  Device& place = at(device);
  Tenant& owner = tenants_[index_of(tenant)];
  add(place.totals.working, bytes, +1);
  add(owner.totals.working, bytes, +1);
  note_wish(device, {}, now);
  // Each run gets a part of what the others have left, so together they cannot pass a limit.
  const Bytes free = std::min(less_or_zero(room(device), place.overdrafts),
                              less_or_zero(room(tenant), owner.overdrafts));
  const Bytes overdraft{free.count / (place.settings.lanes + 1)};
  add(place.overdrafts, overdraft, +1);
  add(owner.overdrafts, overdraft, +1);
  return {device, tenant, bytes, overdraft};
}

void MemoryLedger::release(const Grant& grant) {
  Tenant& owner = tenants_[index_of(grant.tenant)];
  add(at(grant.device).totals.working, grant.reserved, -1);
  add(owner.totals.working, grant.reserved, -1);
  add(at(grant.device).overdrafts, grant.overdraft, -1);
  add(owner.overdrafts, grant.overdraft, -1);
}

void MemoryLedger::lend(DeviceId device, Bytes bytes, int sign) {
  add(at(device).totals.working, bytes, sign);
}

void MemoryLedger::lend(TenantId tenant, Bytes bytes, int sign) {
  add(tenants_[index_of(tenant)].totals.working, bytes, sign);
}

void MemoryLedger::note_wish(DeviceId device, Bytes bytes, Time now) {
  Device& place = at(device);
  const Bytes wanted = place.totals.working + bytes;
  if (wanted < place.busiest && now - place.busiest_at < kHeadroomMemory) return;
  place.busiest = wanted;
  place.busiest_at = now;
}

void MemoryLedger::note_freed(DeviceId device, Bytes bytes, Time now) {
  Device& place = at(device);
  place.just_freed = bytes + (now - place.freed_at < kOldestReading ? place.just_freed : Bytes{});
  place.freed_at = now;
}

void MemoryLedger::note_reading(DeviceId device, Bytes used, Time now) {
  Device& place = at(device);
  // What is set aside may not be in use yet, and what was just freed may still show. So the truth
  // lies between these, and the last estimate stands as long as it does too.
  const Bytes freed = now - place.freed_at < kOldestReading ? place.just_freed : Bytes{};
  const Bytes least = less_or_zero(used, place.totals.held() + freed);
  const Bytes settled = less_or_zero(place.totals.weights, place.totals.leaving);
  const Bytes most = place.totals.loading > Bytes{} ? used : less_or_zero(used, settled);
  place.others = std::clamp(place.others, least, most);
}

Bytes MemoryLedger::limit(DeviceId device) const {
  const Device& place = at(device);
  return std::min(place.settings.budget,
                  less_or_zero(place.settings.total, place.settings.reserve + place.others));
}

Bytes MemoryLedger::headroom(DeviceId device, Time now) const {
  const Device& place = at(device);
  const Bytes wanted = now - place.busiest_at < kHeadroomMemory ? place.busiest : Bytes{};
  return std::clamp(wanted, least_headroom(device),
                    Bytes{limit(device).count / kMostHeadroomOneIn});
}

Bytes MemoryLedger::least_headroom(DeviceId device) const {
  return {limit(device).count / kLeastHeadroomOneIn};
}

}  // namespace rateio::pool
