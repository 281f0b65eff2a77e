// The pool's account of who hurt whom.
#include <numbers>

#include "pool/pool.h"

namespace rateio::pool {
namespace {

// Waiting is counted less often once that would take more than a small part of the time.
constexpr Duration kPauseForEachPair = std::chrono::microseconds(20);

// Its multiples cover the range from 0 to 1 evenly, and keep step with no rhythm of the runs.
constexpr double kGoldenRatio = std::numbers::phi;

// Less of a device than this hurts nobody.
constexpr double kNegligibleLoad = 0.05;

}  // namespace

// Calls `visit` with each run that is in the step's way and getting on.
void Pool::for_each_holder(const Waiting& waiting, const auto& visit) const {
  for (const Copy& copy : devices_.copies_for(waiting)) {
    for (const Lane& lane : devices_.lanes(copy.device)) {
      for (const Lane::Occupant& run : lane.occupants()) {
        const bool is_in_the_way =
            run.work_class <= waiting.work_class || lane.kept_for() ||
            (copy.runs_take_turns &&
             runs_.at(run.run).steps.front().step.model == waiting.step.model);
        if (run.speed > 0 && is_in_the_way) visit(run);
      }
    }
  }
}

// Shares the time since the last call out among those who held the lanes that steps waited for.
void Pool::attribute_waiting(Duration since_last_event) {
  if (waits_.is_crowded()) {
    for (size_t due = waits_.samples_due(since_last_event, now_); due > 0; --due) {
      sample(waits_.next_to_sample());
    }
  }
  if (now_ < next_attribution_) return;
  const Duration elapsed = now_ - std::exchange(attributed_until_, now_);
  size_t pairs = 0;
  if (!waits_.is_crowded()) {
    for (auto& [key, group] : waits_.groups()) pairs += attribute(group);
  }
  for (auto& [id, run] : runs_) {
    for (const Lane::Occupant& holder : devices_.lanes(run.device)[run.lane].occupants()) {
      if (holder.run == id || holder.speed == 0) continue;
      for (const Run::Part& paused : run.parts) {
        run.behind_others +=
            scaled(blame(holder, elapsed, paused.tenant, paused.steps), paused.fraction);
        ++pairs;
      }
    }
  }
  next_attribution_ = now_ + static_cast<int64_t>(pairs) * kPauseForEachPair;
}

// Returns how many tenants' parts of runs it went through.
size_t Pool::attribute(Waits::Group& group) {
  const Duration elapsed = now_ - std::exchange(group.attributed_until, now_);
  group.holder.reset();
  double held = 0;
  for_each_holder(group.sample, [&](const Lane::Occupant& run) { held += run.speed; });
  size_t parts = 0;
  for_each_holder(group.sample, [&](const Lane::Occupant& run) {
    group.delays.behind_others +=
        blame(run, scaled(elapsed, 1 / held), group.sample.tenant, group.steps);
    parts += runs_.at(run.run).parts.size();
  });
  return parts;
}

// Picks one tenant to blame, each as often as attribute() would have given it time.
void Pool::sample(Waits::Group& group) {
  double held = 0;
  for_each_holder(group.sample, [&](const Lane::Occupant& run) { held += run.speed; });
  lot_ += kGoldenRatio;
  lot_ -= std::floor(lot_);
  double left = lot_ * held;
  std::optional<TenantId> holder;
  for_each_holder(group.sample, [&](const Lane::Occupant& run) {
    if (holder) return;
    left -= run.speed;
    if (left >= 0) return;
    for (const Run::Part& part : runs_.at(run.run).parts) {
      holder = part.tenant;
      left += run.speed * part.fraction;
      if (left >= 0) break;
    }
  });
  waits_.set_holder(group, holder, now_);
}

// Returns the part of `time` that went to other tenants.
Duration Pool::blame(const Lane::Occupant& holder, Duration time, TenantId tenant, uint32_t steps) {
  Duration behind_others{};
  for (const Run::Part& part : runs_.at(holder.run).parts) {
    const Duration held = scaled(time, holder.speed * part.fraction);
    waits_.add(tenant, part.tenant, held * steps);
    if (part.tenant != tenant) behind_others += held;
  }
  return behind_others;
}

Cause Pool::cause_of_miss(const Request& request, Outcome outcome) const {
  const Waiting& terms = request.terms;
  const std::optional<Duration> slo = terms.slo();
  if (!slo || (outcome == Outcome::kDone && now_ <= terms.deadline)) return Cause::kOwnLoad;
  const Duration cold = request.delays.loading + request.cold_run;
  if (devices_.copies_for(terms).empty() || cold > *slo) return Cause::kColdLoad;
  const bool was_refused = outcome == Outcome::kShed || outcome == Outcome::kQueueFull;
  if (!was_refused && outcome != Outcome::kDone && outcome != Outcome::kTimedOut &&
      outcome != Outcome::kCancelled) {
    return Cause::kOwnLoad;  // A quota.
  }
  if (request.running > *slo || quickest_run(terms) > *slo) return Cause::kSlowRun;

  // Alone on the device it would have fared no better.
  const Load load = load_on(terms);
  if (load.own >= load.lanes) return Cause::kOwnLoad;
  if (was_refused) {
    const bool others_are_busy = load.higher + load.same - load.own > kNegligibleLoad * load.lanes;
    const bool had_room = backlog(terms).urgent_work() <= load.modest_backlog(*slo);
    const bool waited_for_others = request.delays.behind_others > (now_ - terms.arrived) / 2;
    return waited_for_others || (others_are_busy && had_room && outcome == Outcome::kShed)
               ? Cause::kNeighbour
               : Cause::kOwnLoad;
  }
  const Duration lateness = now_ - terms.deadline;
  if (request.overrun >= lateness && lateness > Duration::zero()) return Cause::kSlowRun;
  // Otherwise it is whatever took most of its time.
  const Duration behind_itself = now_ - terms.arrived - request.running -
                                 request.delays.behind_others - request.delays.loading;
  const Duration most =
      std::max({behind_itself, request.delays.behind_others, request.overrun, cold});
  if (most == cold) return Cause::kColdLoad;
  if (most == request.overrun) return Cause::kSlowRun;
  return most == behind_itself ? Cause::kOwnLoad : Cause::kNeighbour;
}

}  // namespace rateio::pool
