#pragma once

#include <deque>

#include "pool/backlog.h"
#include "pool/shares.h"

namespace rateio::pool {

// Everything of one class that waits: a backlog for each tenant, and their shares on each device.
class Queue {
 public:
  // How a tenant's runs have been divided between its urgent steps and its background.
  struct BackgroundTurn {
    // Since when the background has not been empty.
    Time since = kNever;
    // Its last run, and the urgent ones after it.
    Duration took{};
    Duration urgent_took{};
  };

  void configure(const std::vector<TenantSettings>& tenants, size_t devices, Time now);
  // Gives the tenant turns on one more device, until the next configure().
  void permit(TenantId tenant, DeviceId device, Time now);
  bool permits(TenantId tenant, DeviceId device) const;

  // As in Backlog.
  void add(const Waiting& waiting, Time now);
  Waiting remove(const Waiting& waiting, Time now);
  Waiting take(const Waiting& waiting, bool leads, Time now);
  // Moves a step to the background.
  void demote(const Waiting& waiting, Time now);
  void reprice(ModelId model, const std::function<void(Waiting&)>& price, Time now);
  // Counts a run that was built around `head`.
  void count_run(const Waiting& head, Duration took);

  size_t size() const { return size_; }
  // No waiting step would take less alone.
  Duration quickest() const;
  const Backlog& backlog(TenantId tenant) const { return at(tenant).backlog; }
  const BackgroundTurn& background_turn(TenantId tenant) const { return at(tenant).turn; }
  // Whether it has sent steps of different priorities of late.
  bool mixes_priorities(TenantId tenant, Time now) const { return now < at(tenant).mixes_until; }
  Shares& shares(DeviceId device) { return shares_[index_of(device)]; }
  const Shares& shares(DeviceId device) const { return shares_[index_of(device)]; }

  // The tenants that have urgent steps, by their earliest deadline.
  const std::set<std::pair<Time, TenantId>>& by_deadline() const { return by_deadline_; }
  // The urgent step with the earliest deadline of all, or null.
  const Waiting* earliest() const {
    return by_deadline_.empty() ? nullptr : backlog(by_deadline_.begin()->second).earliest();
  }
  // The tenants that have a late step that may be shed.
  const std::set<TenantId>& with_late_steps() const { return with_late_steps_; }

 private:
  struct Tenant {
    Backlog backlog;
    BackgroundTurn turn;
    std::vector<DeviceId> devices;
    Time deadline = kNever;  // As in by_deadline_.
    std::optional<uint8_t> last_priority;
    Time mixes_until;
  };

  const Tenant& at(TenantId tenant) const { return tenants_[index_of(tenant)]; }
  Tenant& at(TenantId tenant) { return tenants_[index_of(tenant)]; }
  // Brings the indexes up to date with a tenant's backlog.
  void reindex(TenantId id, Time now);

  std::deque<Tenant> tenants_;
  std::vector<Shares> shares_;  // By device.
  std::set<std::pair<Time, TenantId>> by_deadline_;
  std::set<TenantId> with_late_steps_;
  // How many steps would take less than each power of two of nanoseconds alone, and no less than
  // the one before.
  std::array<uint32_t, 65> by_time_alone_{};
  size_t size_ = 0;
};

}  // namespace rateio::pool
