// The pool's rules for refusing work.
#include <algorithm>

#include "pool/batching.h"
#include "pool/pool.h"

namespace rateio::pool {
namespace {

constexpr Duration kTrialInterval = std::chrono::seconds(1);

}  // namespace

std::optional<Outcome> Pool::refusal(const Waiting& newcomer, Time now) const {
  const Step& step = newcomer.step;
  if (backlog_.totals(step.model).steps >= models_[index_of(step.model)].settings.max_queue) {
    return Outcome::kQueueFull;
  }
  if (const Bytes held = backlog_.bytes(newcomer.tenant);
      held > Bytes{} && held + step.bytes > max_queued_) {
    return Outcome::kQueuedBytesFull;
  }
  if (!newcomer.sheddable || !can_spare_a_step(step.model, backlog_.size() + 1) ||
      !is_overloaded(step.model, now)) {
    return std::nullopt;
  }
  // Only what is certain counts here: that it will be late even if it goes next, or that it cannot
  // so much as start in time. Counting its own cost would let cheap steps crowd out dear ones.
  const Duration alone =
      devices_.copies(step.model).front().predictor.typical(step.rows, step.row_size);
  const Duration slack = newcomer.deadline - devices_.soonest_finish(step, now);
  if (slack < Duration::zero()) return Outcome::kShed;
  const Duration room = (slack + alone) * devices_.lanes(step.model);
  if (backlog_.work_due_by(newcomer.deadline, room) > room) return Outcome::kShed;
  return std::nullopt;
}

// Either more is asked than the lanes can do, or a burst has left more waiting than the SLO covers.
bool Pool::is_overloaded(ModelId model, Time now) const {
  const std::optional<Duration> slo = models_[index_of(model)].settings.slo;
  return demand_.lanes(now) >= devices_.lanes(model) || (slo && backlog_time(model) > *slo);
}

// Whether the next lane would still have work if one of `waiting` steps were refused.
bool Pool::can_spare_a_step(ModelId model, size_t waiting) const {
  return waiting > std::max(1U, devices_.free_lanes(model));
}

// Only a run can correct an estimate, so one that refuses every step must let some through.
bool Pool::is_due_a_trial(const Step& step, Duration allowed, Time now) {
  Model& model = models_[index_of(step.model)];
  const Predictor& predictor = devices_.copies(step.model).front().predictor;
  if (now < model.next_trial || predictor.typical(step.rows, step.row_size) <= allowed) {
    return false;
  }
  model.next_trial = now + kTrialInterval;
  return true;
}

// Under a backlog the oldest step is always about to expire. Running those would finish none.
bool Pool::times_out_early(const Waiting& head, Time now) {
  return head.expiry != kNever && devices_.soonest_finish(head.step, now) > head.expiry &&
         can_spare_a_step(head.step.model, backlog_.size()) &&
         !is_due_a_trial(head.step, head.expiry - head.arrived, now);
}

// Moves what can no longer be on time out of the way of what can, and under overload refuses it.
void Pool::triage(Time now) {
  while (backlog_.line().begin() != backlog_.first_background()) {
    const Waiting& first = backlog_.line().begin()->second;
    if (first.step.is_retry || devices_.soonest_finish(first.step, now) <= first.deadline) break;
    backlog_.demote(first);
  }
  while (const Waiting* late = backlog_.first_late()) {
    const ModelId model = late->step.model;
    if (!can_spare_a_step(model, backlog_.size()) || !is_overloaded(model, now)) break;
    answer(late->request, Outcome::kShed);
  }
}

Duration Pool::cost_of(const Step& step) const {
  const Copy& copy = devices_.copies(step.model).front();
  return batched_cost(step, copy.predictor, copy.max_batch,
                      models_[index_of(step.model)].settings.slo);
}

Duration Pool::backlog_time(ModelId model) const {
  return (backlog_.urgent_work() + backlog_.totals(model).background_work) /
         std::max(1U, devices_.lanes(model));
}

}  // namespace rateio::pool
