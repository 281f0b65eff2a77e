#include "pool/queue.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace rateio::pool {
namespace {

// Up to this many kinds of step, trying each costs less than keeping them in order.
constexpr size_t kFewGroups = 16;
// Clients choose their shapes, so a search in order goes past only this many beyond one a model.
constexpr size_t kMostShapesInOrder = 256;

size_t magnitude_of(const Waiting& waiting) {
  return std::bit_width(static_cast<uint64_t>(waiting.alone.count()));
}

// A thousand ids move in less time than a node takes to allocate.
template <typename Id>
void set_member(std::vector<Id>& sorted, Id id, bool is_member) {
  const auto place = std::ranges::lower_bound(sorted, id);
  if (is_member) {
    sorted.insert(place, id);
  } else {
    sorted.erase(place);
  }
}

}  // namespace

void Queue::configure(const Configured& settings, Time now) {
  while (tenants_.size() < settings.tenants.size()) tenants_.emplace_back();
  models_.resize(settings.models.size());
  shares_.resize(settings.devices.size());
  for (uint32_t index = 0; index < settings.tenants.size(); ++index) {
    const TenantId id{index};
    const TenantSettings& own = settings.tenants[index];
    at(id).devices = own.devices;
    at(id).models_on.resize(shares_.size());
    for (uint32_t device = 0; device < shares_.size(); ++device) {
      if (own.devices.empty()) at(id).devices.push_back(DeviceId{device});
      shares_[device].set_share(id, own.share);
      shares_[device].set_waiting(id, false, {}, now);
    }
    reindex(id, now);
  }
}

void Queue::permit(TenantId tenant, DeviceId device, Time now) {
  if (std::ranges::contains(at(tenant).devices, device)) return;
  at(tenant).devices.push_back(device);
  reindex(tenant, now);
}

void Queue::set_held(ModelId model, DeviceId device, bool is_held, Time now) {
  if (std::ranges::contains(at(model).devices, device) == is_held) return;
  set_member(at(model).devices, device, is_held);
  for (const TenantId id : at(model).tenants) {
    Tenant& tenant = at(id);
    tenant.models_on[index_of(device)] += is_held ? 1 : -1;
    if (tenant.heads) {
      for (const Waiting* head : tenant.backlog.heads(model)) {
        is_held ? tenant.heads->add(head->rank, {&device, 1})
                : tenant.heads->remove(head->rank, {&device, 1});
      }
    }
    reindex(id, now);
  }
}

void Queue::add(const Waiting& waiting, Time now) {
  Tenant& tenant = at(waiting.tenant);
  if (tenant.last_priority.value_or(waiting.rank.priority) != waiting.rank.priority) {
    tenant.mixes_until = now + std::chrono::seconds(1);
  }
  tenant.last_priority = waiting.rank.priority;
  insert(waiting);
  reindex(waiting.tenant, now);
}

Waiting Queue::remove(const Waiting& waiting, Time now) {
  const Waiting removed = erase(waiting);
  reindex(removed.tenant, now);
  return removed;
}

void Queue::take(std::span<const Waiting* const> batch, Time now) {
  for (const Waiting* step : batch) at(step->tenant).backlog.note_run(*step, step == batch.front());
  // From the back, so that a tenant's first step changes once and not with each.
  for (size_t left = batch.size(); left-- > 0;) {
    const TenantId tenant = erase(*batch[left]).tenant;
    if (left == 0 || batch[left - 1]->tenant != tenant) reindex(tenant, now);
  }
}

void Queue::demote(const Waiting& waiting, Time now) {
  Waiting demoted = erase(waiting);
  demoted.rank.background = true;
  insert(demoted);
  reindex(demoted.tenant, now);
}

void Queue::reprice(ModelId model, const std::function<void(Waiting&)>& price, Time now) {
  for (const TenantId tenant : std::vector(at(model).tenants)) {
    std::vector<Waiting> steps;
    for (const Waiting* step : backlog(tenant).steps(model)) steps.push_back(erase(*step));
    for (Waiting& waiting : steps) {
      price(waiting);
      insert(waiting);
    }
    reindex(tenant, now);
  }
}

const Waiting* Queue::first(TenantId tenant, DeviceId device, bool background,
                            const Backlog::Filter& filter, size_t most_tries) const {
  const Tenant& own = at(tenant);
  if (!own.heads) return own.backlog.first(background, filter);
  const std::set<Rank>& heads = own.heads->on(device);
  size_t left_in_order = own.models_on[index_of(device)] + kMostShapesInOrder;
  for (auto rank = heads.lower_bound({background, 0, Time::min()});
       rank != heads.end() && rank->background == background && most_tries-- > 0; ++rank) {
    // That search has a limit of its own, and still tries every model.
    if (left_in_order-- == 0) return own.backlog.first(background, filter);
    const Waiting& head = own.backlog.line().at(*rank);
    if (filter(head)) return &head;
  }
  return nullptr;
}

Duration Queue::quickest() const {
  if (times_alone_ == 0) return kLongestDuration;
  return Duration(static_cast<int64_t>((uint64_t{1} << std::countr_zero(times_alone_)) / 2));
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

void Queue::set_contends(TenantId tenant, bool contends) {
  if (!is_crowded_) return;
  if (contends) {
    contenders_.emplace(at(tenant).deadline, tenant);
  } else {
    contenders_.erase({at(tenant).deadline, tenant});
  }
}

void Queue::insert(const Waiting& waiting) {
  Tenant& tenant = at(waiting.tenant);
  const ModelId model = waiting.step.model;
  const Backlog::Change change = tenant.backlog.add(waiting);
  ++size_;
  ++by_time_alone_[magnitude_of(waiting)];
  times_alone_ |= uint64_t{1} << magnitude_of(waiting);
  if (change.is_alone) note_pair(waiting.tenant, model, true);
  if (tenant.heads) {
    if (!change.is_head) return;
    if (change.next) tenant.heads->remove(*change.next, at(model).devices);
    tenant.heads->add(change.rank, at(model).devices);
  } else if (tenant.backlog.groups() > kFewGroups) {
    tenant.heads.emplace();
    for (const Waiting* head : tenant.backlog.heads()) {
      tenant.heads->add(head->rank, at(head->step.model).devices);
    }
  }
}

Waiting Queue::erase(const Waiting& waiting) {
  const Waiting removed = waiting;
  Tenant& tenant = at(removed.tenant);
  const ModelId model = removed.step.model;
  const Backlog::Change change = tenant.backlog.remove(waiting);
  --size_;
  if (--by_time_alone_[magnitude_of(removed)] == 0) {
    times_alone_ &= ~(uint64_t{1} << magnitude_of(removed));
  }
  if (change.is_alone) note_pair(removed.tenant, model, false);
  if (tenant.backlog.size() == 0) tenant.heads.reset();
  if (tenant.heads && change.is_head) {
    tenant.heads->remove(change.rank, at(model).devices);
    if (change.next) tenant.heads->add(*change.next, at(model).devices);
  }
  return removed;
}

void Queue::note_pair(TenantId tenant, ModelId id, bool waits) {
  Model& model = at(id);
  set_member(model.tenants, tenant, waits);
  if (model.tenants.size() == (waits ? 1 : 0)) set_member(waiting_models_, id, waits);
  std::vector<uint32_t>& models_on = at(tenant).models_on;
  for (const DeviceId device : model.devices) models_on[index_of(device)] += waits ? 1 : -1;
}

void Queue::reindex(TenantId id, Time now) {
  Tenant& tenant = at(id);
  const Backlog& backlog = tenant.backlog;
  const Waiting* earliest = backlog.earliest();
  set_deadline(id, earliest != nullptr ? earliest->deadline : kNever);
  if (std::exchange(tenant.has_late_steps, backlog.has_late_steps()) != backlog.has_late_steps()) {
    if (tenant.has_late_steps) {
      with_late_steps_.insert(id);
    } else {
      with_late_steps_.erase(id);
    }
  }
  const bool has_background = backlog.size() > 0 && backlog.line().rbegin()->first.background;
  tenant.turn.since = has_background ? std::min(tenant.turn.since, now) : kNever;
  for (const DeviceId device : tenant.devices) {
    const bool waits = tenant.models_on[index_of(device)] > 0;
    shares(device).set_waiting(id, waits, waits ? backlog.urgent_work() : Duration::zero(), now);
  }
}

// With kNever, it has no urgent step.
void Queue::set_deadline(TenantId id, Time deadline) {
  Tenant& tenant = at(id);
  if (deadline == tenant.deadline) return;
  if (tenant.deadline != kNever) {
    set_contends(id, false);
    spare_deadline_.erase(by_deadline_, std::pair(tenant.deadline, id));
  }
  tenant.deadline = deadline;
  if (deadline != kNever) {
    spare_deadline_.insert(by_deadline_, {deadline, id});
    set_contends(id, true);
  }
  // It ends lower than it begins, or each step could change it.
  if (is_crowded_ ? by_deadline_.size() <= kFewTenants / 2 : by_deadline_.size() > kFewTenants) {
    is_crowded_ = !is_crowded_;
    contenders_ = is_crowded_ ? by_deadline_ : Deadlines();
  }
}

}  // namespace rateio::pool
