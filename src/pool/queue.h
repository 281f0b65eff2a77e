#pragma once

#include <deque>

#include "pool/backlog.h"
#include "pool/heads.h"
#include "pool/shares.h"

namespace rateio::pool {

// Everything of one class that waits: a backlog for each tenant, and their shares on each device.
// Its indexes let a decision go to the steps that concern it, however many others there are.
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
  // Tenants, by the earliest deadline of their urgent steps.
  using Deadlines = std::set<std::pair<Time, TenantId>>;

  void configure(const Configured& settings, Time now);
  // Gives the tenant turns on one more device, until the next configure().
  void permit(TenantId tenant, DeviceId device, Time now);
  // A tenant waits for a device only while it has a step for some model that the device holds.
  void set_held(ModelId model, DeviceId device, bool is_held, Time now);

  // As in Backlog.
  void add(const Waiting& waiting, Time now);
  Waiting remove(const Waiting& waiting, Time now);
  // Removes the steps of a run, which is built around the first.
  void take(std::span<const Waiting* const> batch, Time now);
  // Moves a step to the background.
  void demote(const Waiting& waiting, Time now);
  void reprice(ModelId model, const std::function<void(Waiting&)>& price, Time now);
  // Counts a run that was built around `head`.
  void count_run(const Waiting& head, Duration took);

  // Backlog::first(), for a filter that passes only models on the device. Where the tenant has many
  // kinds of step, it gives up after `most_tries`.
  const Waiting* first(TenantId tenant, DeviceId device, bool background,
                       const Backlog::Filter& filter, size_t most_tries) const;

  size_t size() const { return size_; }
  // No waiting step would take less alone.
  Duration quickest() const;
  const Backlog& backlog(TenantId tenant) const { return at(tenant).backlog; }
  const BackgroundTurn& background_turn(TenantId tenant) const { return at(tenant).turn; }
  // Whether it has sent steps of different priorities of late.
  bool mixes_priorities(TenantId tenant, Time now) const { return now < at(tenant).mixes_until; }
  Shares& shares(DeviceId device) { return shares_[index_of(device)]; }
  const Shares& shares(DeviceId device) const { return shares_[index_of(device)]; }

  // The models that have steps waiting, and whose those are. Both are sorted.
  std::span<const ModelId> models() const { return waiting_models_; }
  std::span<const TenantId> tenants_of(ModelId model) const { return at(model).tenants; }

  // All that have urgent steps.
  const Deadlines& by_deadline() const { return by_deadline_; }
  // Those of them that may be within their shares. Among a few that is all. In a crowd, one that
  // has been ruled out stays out until its earliest step changes, so that a decision under overload
  // does not ask every tenant again.
  const Deadlines& contenders() const { return is_crowded_ ? contenders_ : by_deadline_; }
  void set_contends(TenantId tenant, bool contends);
  // The urgent step with the earliest deadline of all, or null.
  const Waiting* earliest() const {
    return by_deadline_.empty() ? nullptr : backlog(by_deadline_.begin()->second).earliest();
  }
  // The tenants that have a late step that may be shed.
  const std::set<TenantId>& with_late_steps() const { return with_late_steps_; }

 private:
  struct Tenant {
    Backlog backlog;
    // From when the backlog has many kinds of step until it is empty.
    std::optional<Heads> heads;
    BackgroundTurn turn;
    // Those that it is permitted.
    std::vector<DeviceId> devices;
    // By device: how many of the models that it waits for are there.
    std::vector<uint32_t> models_on;
    Time deadline = kNever;  // As in by_deadline_.
    bool has_late_steps = false;
    std::optional<uint8_t> last_priority;
    Time mixes_until;
  };

  struct Model {
    std::vector<DeviceId> devices;
    std::vector<TenantId> tenants;
  };

  const Tenant& at(TenantId tenant) const { return tenants_[index_of(tenant)]; }
  Tenant& at(TenantId tenant) { return tenants_[index_of(tenant)]; }
  const Model& at(ModelId model) const { return models_[index_of(model)]; }
  Model& at(ModelId model) { return models_[index_of(model)]; }

  // These leave the indexes of tenants to reindex().
  void insert(const Waiting& waiting);
  Waiting erase(const Waiting& waiting);
  void note_pair(TenantId tenant, ModelId id, bool waits);
  // Brings the indexes up to date with a tenant's backlog.
  void reindex(TenantId id, Time now);
  void set_deadline(TenantId id, Time deadline);

  std::deque<Tenant> tenants_;
  std::vector<Model> models_;
  std::vector<ModelId> waiting_models_;
  std::vector<Shares> shares_;  // By device.
  Deadlines by_deadline_;
  Deadlines contenders_;
  SpareNode<Deadlines> spare_deadline_;
  bool is_crowded_ = false;
  std::set<TenantId> with_late_steps_;
  // How many steps would take less than each power of two of nanoseconds alone, and no less than
  // the one before; and a bit for each count that is not zero.
  std::array<uint32_t, 64> by_time_alone_{};
  uint64_t times_alone_ = 0;
  size_t size_ = 0;
};

}  // namespace rateio::pool
