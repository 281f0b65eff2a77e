#include "pool/queue.h"

#include <algorithm>
#include <bit>

namespace rateio::pool {
namespace {

size_t magnitude_of(const Waiting& waiting) {
  return std::bit_width(static_cast<uint64_t>(waiting.alone.count()));
}

}  // namespace

void Queue::configure(const std::vector<TenantSettings>& tenants, size_t devices, Time now) {
  while (tenants_.size() < tenants.size()) tenants_.emplace_back();
  shares_.resize(devices);
  for (uint32_t index = 0; index < tenants.size(); ++index) {
    const TenantId id{index};
    std::vector<DeviceId>& permitted = at(id).devices;
    permitted = tenants[index].devices;
    for (uint32_t device = 0; device < devices; ++device) {
      if (tenants[index].devices.empty()) permitted.push_back(DeviceId{device});
      shares_[device].set_share(id, tenants[index].share);
      shares_[device].set_waiting(id, false, {}, now);
    }
    reindex(id, now);
  }
}

void Queue::permit(TenantId tenant, DeviceId device, Time now) {
  if (permits(tenant, device)) return;
  at(tenant).devices.push_back(device);
  reindex(tenant, now);
}

bool Queue::permits(TenantId tenant, DeviceId device) const {
  const std::vector<DeviceId>& own = tenants_[index_of(tenant)].devices;
  return own.size() == shares_.size() || std::ranges::contains(own, device);
}

void Queue::add(const Waiting& waiting, Time now) {
  Tenant& tenant = at(waiting.tenant);
  if (tenant.last_priority.value_or(waiting.rank.priority) != waiting.rank.priority) {
    tenant.mixes_until = now + std::chrono::seconds(1);
  }
  tenant.last_priority = waiting.rank.priority;
  tenant.backlog.add(waiting);
  ++size_;
  ++by_time_alone_[magnitude_of(waiting)];
  reindex(waiting.tenant, now);
}

Waiting Queue::remove(const Waiting& waiting, Time now) {
  const Waiting removed = at(waiting.tenant).backlog.remove(waiting);
  --size_;
  --by_time_alone_[magnitude_of(removed)];
  reindex(removed.tenant, now);
  return removed;
}

Waiting Queue::take(const Waiting& waiting, bool leads, Time now) {
  const Waiting taken = at(waiting.tenant).backlog.take(waiting, leads);
  --size_;
  --by_time_alone_[magnitude_of(taken)];
  reindex(taken.tenant, now);
  return taken;
}

void Queue::demote(const Waiting& waiting, Time now) {
  Backlog& backlog = at(waiting.tenant).backlog;
  Waiting demoted = backlog.remove(waiting);
  demoted.rank.background = true;
  backlog.add(demoted);
  reindex(demoted.tenant, now);
}

void Queue::reprice(ModelId model, const std::function<void(Waiting&)>& price, Time now) {
  for (uint32_t index = 0; size_ > 0 && index < tenants_.size(); ++index) {
    Backlog& backlog = tenants_[index].backlog;
    if (backlog.totals(model).steps == 0) continue;
    std::vector<Waiting> steps;
    for (auto entry = backlog.line().begin(); entry != backlog.line().end();) {
      const Waiting& waiting = (entry++)->second;
      if (waiting.step.model == model) steps.push_back(backlog.remove(waiting));
    }
    for (Waiting& waiting : steps) {
      --by_time_alone_[magnitude_of(waiting)];
      price(waiting);
      ++by_time_alone_[magnitude_of(waiting)];
      backlog.add(waiting);
    }
    reindex(TenantId{index}, now);
  }
}

Duration Queue::quickest() const {
  const auto* first = std::ranges::find_if(by_time_alone_, [](uint32_t n) { return n > 0; });
  if (first == by_time_alone_.end()) return kLongestDuration;
  return Duration((int64_t{1} << (first - by_time_alone_.begin())) / 2);
}

void Queue::count_run(const Waiting& head, Duration took) {
  BackgroundTurn& turn = at(head.tenant).turn;
  if (head.rank.background) {
    turn.took = took;
    turn.urgent_took = {};
  } else {
    turn.urgent_took += took;
  }
}

void Queue::reindex(TenantId id, Time now) {
  Tenant& tenant = at(id);
  const Backlog& backlog = tenant.backlog;
  const Waiting* earliest = backlog.earliest();
  if (const Time deadline = earliest != nullptr ? earliest->deadline : kNever;
      deadline != tenant.deadline) {
    by_deadline_.erase({tenant.deadline, id});
    if (earliest != nullptr) by_deadline_.emplace(deadline, id);
    tenant.deadline = deadline;
  }
  if (backlog.first_late() != nullptr) {
    with_late_steps_.insert(id);
  } else {
    with_late_steps_.erase(id);
  }
  const bool has_background = backlog.size() > 0 && backlog.line().rbegin()->first.background;
  tenant.turn.since = has_background ? std::min(tenant.turn.since, now) : kNever;
  for (const DeviceId device : tenant.devices) {
    shares(device).set_waiting(id, backlog.size() > 0, backlog.urgent_work(), now);
  }
}

}  // namespace rateio::pool
