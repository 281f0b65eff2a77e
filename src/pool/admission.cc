// The pool's rules for refusing work.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

constexpr Duration kTrialInterval = std::chrono::seconds(1);

// A burst runs in larger batches than its steps were priced at.
constexpr double kBenefitOfTheDoubt = 1.25;

}  // namespace

// Prices the newcomer, and counts it against its tenant.
std::optional<Refusal> Pool::admit(Waiting& newcomer) {
  const bool is_cold = devices_.copies_for(newcomer).empty();
  if (is_cold && residency_.is_out_of_reach(newcomer.step.model, newcomer.tenant)) {
    return Refusal{Outcome::kUnavailable};
  }
  if (const auto refusal = newcomer.is_free ? std::nullopt : quota_refusal(newcomer)) {
    return refusal;
  }

  const std::optional<Duration> slo = newcomer.slo();
  const bool has_late_steps = backlog(newcomer).totals(newcomer.step.model).background_steps > 0;
  newcomer.sheddable = slo && !is_cold && settings(newcomer.step.model).shed &&
                       (has_late_steps || !is_due_a_trial(newcomer, *slo));
  price(newcomer);
  add_demand(newcomer);
  if (const auto refusal = overload_refusal(newcomer)) return refusal;
  if (!newcomer.is_free) quotas_[index_of(newcomer.tenant)].count_request(now_);
  return std::nullopt;
}

// What the tenant would be refused even on an idle device. Such a request is no load on anyone.
std::optional<Refusal> Pool::quota_refusal(const Waiting& newcomer) {
  if (settings(newcomer.step.model).language) {
    if (auto refusal = quotas_[index_of(newcomer.tenant)].token_refusal(1, now_)) return refusal;
  }
  Duration work{};
  for (const Queue& each : queues_) {
    if (each.size() == 0) continue;
    const Backlog& own = each.backlog(newcomer.tenant);
    work += own.urgent_work() + own.background_work() - own.free_work();
  }
  if (const auto refusal = quotas_[index_of(newcomer.tenant)].refusal(work, now_)) return refusal;
  return size_refusal(newcomer, newcomer.step.bytes);
}

std::optional<Refusal> Pool::size_refusal(const Waiting& newcomer, Bytes bytes) const {
  Bytes held = cold_.bytes_of(newcomer.tenant) + sequences_.bytes_of(newcomer.tenant);
  for (const Queue& each : queues_) {
    if (each.size() > 0) held = held + each.backlog(newcomer.tenant).bytes();
  }
  const Bytes wanted = held + bytes;
  // A request that is larger than the limit may still go alone, or it never could.
  if (held == Bytes{}) return std::nullopt;
  const std::optional<Bytes> quota = settings_.tenants[index_of(newcomer.tenant)].quota.queued;
  if (quota && wanted > *quota) return Refusal{Outcome::kOverQueuedQuota, backlog_time(newcomer)};
  if (wanted > settings_.max_queued) {
    return Refusal{Outcome::kQueuedBytesFull, backlog_time(newcomer)};
  }
  return std::nullopt;
}

std::optional<Refusal> Pool::overload_refusal(const Waiting& newcomer) {
  const ModelId model = newcomer.step.model;
  const size_t queued = settings(model).language
                            ? sequences_.count_unbegun(newcomer)
                            : backlog(newcomer).totals(model).steps + cold_.count_like(newcomer);
  if (queued >= settings(model).max_queue || is_level_full(newcomer, queued)) {
    return Refusal{Outcome::kQueueFull, backlog_time(newcomer)};
  }
  if (!newcomer.sheddable || !may_shed(newcomer, 1)) return std::nullopt;

  // Only what is certain counts here: that it will be late even if it goes next, or that it cannot
  // so much as start in time. Counting its own cost would let cheap steps crowd out dear ones.
  if (const Duration slack = newcomer.deadline - soonest_finish(newcomer);
      slack >= Duration::zero()) {
    const Load load = load_on(newcomer);
    const double left_by_others = load.lanes - load.higher - (load.same - load.own);
    const double lanes = std::min<double>(std::max(load.entitled, left_by_others),
                                          lanes_if_overrun(newcomer).value_or(UINT32_MAX));
    const Duration room = scaled(slack + newcomer.alone, kBenefitOfTheDoubt * lanes);
    if (!backlog(newcomer).has_more_ahead_of(newcomer, room)) return std::nullopt;
  }
  note_shed(newcomer);
  return Refusal{Outcome::kShed, backlog_time(newcomer)};
}

// Whether a step that would be late is refused. Its devices must be overloaded: either more is
// asked than they can do, or a burst has left more waiting than the SLO covers.
bool Pool::may_shed(const Waiting& waiting, size_t newcomers) const {
  if (!can_spare_a_step(waiting, newcomers)) return false;
  if (lanes_if_overrun(waiting)) return true;
  const bool overloaded =
      load_on(waiting).is_beyond_capacity() || backlog_time(waiting) > waiting.slo();
  return overloaded && !is_within_share(waiting);
}

// Whether the step's lanes would still have work without it.
bool Pool::can_spare_a_step(const Waiting& waiting, size_t newcomers) const {
  const Backlog& own = backlog(waiting);
  size_t open = 0;
  bool others_wait = false;
  for (const Copy& copy : devices_.copies_for(waiting)) {
    open += open_lanes_for(waiting, copy);
    const Shares& shares = queue(waiting.work_class).shares(copy.device);
    others_wait =
        others_wait || shares.order().size() > (shares.is_waiting(waiting.tenant) ? 1 : 0);
  }
  if (open > 0) return own.totals(waiting.step.model).steps + newcomers > open;
  return others_wait || own.size() + newcomers > 1;
}

// Only a run can correct an estimate, so one that refuses every step must let some through.
bool Pool::is_due_a_trial(const Waiting& waiting, Duration allowed) {
  Model& model = models_[index_of(waiting.step.model)];
  if (now_ < model.next_trial || quickest_run(waiting) <= allowed) return false;
  model.next_trial = now_ + kTrialInterval;
  return true;
}

// Under a backlog the oldest step is always about to expire. Running those would finish none.
bool Pool::times_out_early(const Waiting& head) {
  return head.expiry != kNever && soonest_finish(head) > head.expiry &&
         (can_spare_a_step(head, 0) || queue(head.work_class).size() > 1) &&
         !is_due_a_trial(head, head.expiry - head.arrived);
}

// Moves what can no longer be on time out of the way of what can, and under overload refuses it.
void Pool::triage(Class work_class) {
  Queue& waiting = queue(work_class);
  const std::set<TenantId>& tenants = waiting.with_late_steps();
  while (const Waiting* first = waiting.earliest()) {
    if (first->step.is_retry || soonest_finish(*first) <= first->deadline) break;
    const Backlog& own = backlog(*first);
    waiting.demote(*first, now_);
    if (tenants.size() > kFewTenants) shed_late_steps(own);
  }
  // In a crowd, each was asked as its step fell late. They are asked again in turn, one at a time
  // unless that finds something to shed.
  const bool is_crowd = tenants.size() > kFewTenants;
  for (size_t left = tenants.size(); left > 0; --left) {
    const auto next = tenants.upper_bound(last_triaged_);
    last_triaged_ = next != tenants.end() ? *next : *tenants.begin();
    if (!shed_late_steps(waiting.backlog(last_triaged_)) && is_crowd) break;
  }
}

// Returns whether it shed any.
bool Pool::shed_late_steps(const Backlog& own) {
  const size_t before = own.size();
  for (const Waiting* late = own.first_late(); late != nullptr && may_shed(*late, 0);
       late = own.first_late()) {
    note_shed(*late);
    answer(late->request, Outcome::kShed);
  }
  return own.size() < before;
}

void Pool::refuse_held_steps() {
  for (const auto& [id, tenant] : sequences_.requests()) {
    const Quota& quota = quotas_[index_of(tenant)];
    if (quota.spent_until() > now_) {
      answer(id, Outcome::kOverDeviceTimeQuota);
    } else {
      refuse_if_throttled(id);
    }
  }
  for (uint32_t tenant = 0; tenant < quotas_.size(); ++tenant) {
    if (quotas_[tenant].spent_until() <= now_) continue;
    for (const Queue& each : queues_) {
      const Backlog::Line& line = each.backlog(TenantId{tenant}).line();
      while (!line.empty()) answer(line.begin()->second.request, Outcome::kOverDeviceTimeQuota);
    }
  }
}

void Pool::note_shed(const Waiting& waiting) {
  for (const Copy& copy : devices_.copies_for(waiting)) {
    queue(waiting.work_class).shares(copy.device).note_shed(waiting.tenant, now_);
  }
}

}  // namespace rateio::pool
