#pragma once

#include <concepts>
#include <optional>
#include <vector>

#include "pool/actions.h"

namespace rateio::pool {

inline Bytes less_or_zero(Bytes from, Bytes taken) { return from > taken ? from - taken : Bytes{}; }

// Who holds each device's memory, in bytes. It counts, and leaves the choices to Residency.
class MemoryLedger {
 public:
  // What a set of weights counts for. Only through change() does it change.
  struct Entry {
    Bytes weights;
    // What a load holds beyond them.
    Bytes loading;
    // Whose quota the weights count against.
    std::optional<TenantId> holder;
    // No eviction can take either.
    bool is_pinned = false;
    bool is_hung = false;
    // It will be free soon.
    bool is_leaving = false;
    // The part of `weights` whose users pay for it, rather than the holder.
    Bytes cache;

    Bytes charged() const { return less_or_zero(weights, cache); }
  };

  // Of a device or of a tenant.
  struct Totals {
    Bytes weights;
    Bytes loading;
    Bytes working;
    // Parts of the first two: what no eviction can take, what evictions are about to free, and what
    // loads will give back as they end.
    Bytes fixed;
    Bytes leaving;
    Bytes passing;

    Bytes held() const { return weights + loading + working; }
  };

  // A run's working memory. Give it back with release().
  struct Grant {
    DeviceId device{};
    TenantId tenant{};
    Bytes reserved;
    // Free memory that it may take should the estimate be low. Loads do not leave this free.
    Bytes overdraft;
  };

  void configure(const Configured& settings);
  void change(DeviceId device, Entry& entry, const std::invocable<Entry&> auto& how) {
    count(device, entry, -1);
    how(entry);
    count(device, entry, +1);
  }

  // Requires `bytes` to be within room().
  Grant grant(DeviceId device, TenantId tenant, Bytes bytes, Time now);
  void release(const Grant& grant);
  // Working memory that outlasts a run, of one or the other. With -1, gives it back.
  void lend(DeviceId device, Bytes bytes, int sign);
  void lend(TenantId tenant, Bytes bytes, int sign);
  // A run would have used this much, had there been room.
  void note_wish(DeviceId device, Bytes bytes, Time now);
  void note_reading(DeviceId device, Bytes used, Time now);
  void note_freed(DeviceId device, Bytes bytes, Time now);

  const Totals& of(DeviceId device) const { return at(device).totals; }
  const Totals& of(TenantId tenant) const { return tenants_[index_of(tenant)].totals; }
  // In use on a card, and not for any model: by other processes, and by the driver.
  Bytes others(DeviceId device) const { return at(device).others; }
  // The budget, or less where others leave less.
  Bytes limit(DeviceId device) const;
  Bytes limit(TenantId tenant) const { return tenants_[index_of(tenant)].quota; }
  template <typename Id>
  Bytes room(Id id) const {
    return less_or_zero(limit(id), of(id).held());
  }
  // What evicting everything would leave.
  template <typename Id>
  Bytes ceiling(Id id) const {
    return less_or_zero(limit(id), of(id).fixed);
  }
  Bytes least_headroom(DeviceId device) const;
  // What a load should leave free for the runs of the resident models.
  Bytes headroom(DeviceId device, Time now) const;

 private:
  struct Device {
    DeviceSettings settings;
    Totals totals;
    Bytes overdrafts;
    Bytes others;
    Bytes busiest;
    Time busiest_at;
    Bytes just_freed;
    Time freed_at;
  };
  struct Tenant {
    Bytes quota;
    Totals totals;
    Bytes overdrafts;
  };

  const Device& at(DeviceId device) const { return devices_[index_of(device)]; }
  Device& at(DeviceId device) { return devices_[index_of(device)]; }
  void count(DeviceId device, const Entry& entry, int sign);

  std::vector<Device> devices_;
  std::vector<Tenant> tenants_;
};

}  // namespace rateio::pool
