// The pool's rules for whose step a run is built around, within one class.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// How many tenants are asked whether they are within their shares.
constexpr size_t kMostTenantsAsked = 64;

// Once a background has waited this long, it gets one part in so many of its tenant's time.
constexpr Duration kStarvedAfter = std::chrono::seconds(1);
constexpr int kStarvedShareOneIn = 10;

// From a tenant that can easily wait.
constexpr Duration kMostBorrowed = std::chrono::milliseconds(250);

// A copy's first runs are slow, and say little of those to come.
constexpr uint64_t kRunsToJudgeACopy = 3;

}  // namespace

// Tenants within their shares go first, by deadline: they are owed all that they ask for, so the
// order costs nobody any device time. The others take turns by share.
Pool::Choice Pool::choose(const Opening& opening) {
  const Queue& waiting = queue(opening.work_class);
  const Shares& shares = waiting.shares(opening.device);
  Choice choice;
  for (auto next = shares.order().begin(); next != shares.order().end() && !choice.head; ++next) {
    choice = {head_of(next->second, opening), next->second};
  }
  if (choice.head == nullptr || shares.order().size() == 1) return choice;

  const Waiting* earliest = nullptr;
  for (const auto& [deadline, tenant] :
       waiting.by_deadline() | std::views::take(kMostTenantsAsked)) {
    // Priorities may give a tenant a head that is due later than its earliest step.
    if (choice.within_share &&
        (choice.head->rank.background || choice.head->deadline <= deadline)) {
      break;
    }
    const Waiting* head = head_of(tenant, opening);
    if (head == nullptr || (choice.within_share && head->deadline >= choice.head->deadline))
      continue;
    if (earliest == nullptr) earliest = head;
    if (is_within_share(*waiting.backlog(tenant).earliest())) choice = {head, choice.owed, true};
  }
  // A much tighter SLO may borrow the run from one with time to spare.
  if (earliest != nullptr && earliest->deadline < choice.head->deadline &&
      !earliest->rank.background && !choice.head->rank.background &&
      !shares.is_ahead(earliest->tenant, now_, kMostBorrowed) &&
      can_easily_wait(*choice.head, earliest->deadline - earliest->arrived, opening.device)) {
    return {earliest, choice.owed};
  }
  return choice;
}

// The tenant's next step for this opening, or null.
const Waiting* Pool::head_of(TenantId tenant, const Opening& opening) {
  if (const Time until = quotas_[index_of(tenant)].spent_until(); until > now_) {
    wake_by(until);
    return nullptr;
  }
  if (!queue(opening.work_class).permits(tenant, opening.device)) return nullptr;
  const Backlog::Filter fits = [this, &opening](const Waiting& waiting) {
    const Copy* copy = devices_.copy_for(waiting, opening.device);
    if (copy == nullptr || is_in_use(*copy, waiting)) return false;
    if (opening.overtakes && (opening.outlook < too_long_for(copy->typical(waiting.step)) ||
                              !may_overtake(waiting, *copy, *opening.lane))) {
      return false;
    }
    if (waiting.step.is_feed() && !may_feed(waiting, opening)) return false;
    if (must_wait_for_a_process(waiting, opening.device)) return false;
    if (has_all_its_cores(waiting, opening.device)) return false;
    return (devices_.size() == 1 || !is_better_elsewhere(waiting, *copy)) &&
           has_memory_for(waiting, *copy);
  };
  const Backlog& own = queue(opening.work_class).backlog(tenant);
  const Waiting* urgent = own.first(false, fits);
  const Waiting* background = own.first(true, fits);
  if (urgent == nullptr || background == nullptr) return urgent != nullptr ? urgent : background;
  return background_has_its_turn(*background, *urgent, opening.device) ? background : urgent;
}

// Whether a tenant's background goes ahead of its first urgent step: for up to half of its time if
// that step can easily wait, and for a little of it regardless.
bool Pool::background_has_its_turn(const Waiting& background, const Waiting& urgent,
                                   DeviceId device) const {
  const Queue::BackgroundTurn& turn = queue(urgent.work_class).background_turn(urgent.tenant);
  if (turn.urgent_took <= turn.took) return false;
  if (turn.since <= now_ - kStarvedAfter &&
      turn.urgent_took > (kStarvedShareOneIn - 1) * turn.took) {
    return true;
  }
  // What piled up during a load does not use a pinned model's time to spare.
  if (settings(urgent.step.model).load == ModelSettings::Load::kPinned &&
      requests_.at(background.request).delays.loading > Duration::zero()) {
    return false;
  }
  // A model that has never run could take any time, so it waits for an idle lane or to starve.
  const Duration delay = devices_.copy(background.step.model, device)->promise(background.step);
  return delay > Duration::zero() && background.rank.priority <= urgent.rank.priority &&
         can_easily_wait(urgent, delay, device);
}

// After `delay` and the rest of its tenant's urgent work, it would have half of its time to spare.
bool Pool::can_easily_wait(const Waiting& urgent, Duration delay, DeviceId device) const {
  const Duration own = devices_.copy(urgent.step.model, device)->promise(urgent.step);
  const auto lanes = static_cast<int64_t>(devices_.lanes(device).size());
  return 2 * (delay + own + backlog(urgent).urgent_work() / lanes) <= urgent.deadline - now_;
}

// Whether the copy has all the runs that it can have beside this step's.
bool Pool::is_in_use(const Copy& copy, const Waiting& waiting) const {
  if (!copy.runs_take_turns && !copy.instances) return false;
  const bool parts_classes = copy.instances && !devices_.is_card(copy.device);
  const auto is_in_the_way = [&](const Lane::Occupant& timing) {
    return runs_.at(timing.run).steps.front().step.model == waiting.step.model &&
           (!parts_classes ||
            (timing.work_class == Class::kOnline) == (waiting.work_class == Class::kOnline));
  };
  int64_t runs = 0;
  for (const Lane& lane : devices_.lanes(copy.device)) {
    runs += std::ranges::count_if(lane.occupants(), is_in_the_way);
  }
  return std::cmp_greater_equal(runs, copy.instances.value_or(1));
}

// A card does not order the kernels of different processes, so a sandbox's run has it alone. Nor
// may the server's own runs keep overlapping while a sandbox waits for the card to empty.
bool Pool::must_wait_for_a_process(const Waiting& waiting, DeviceId device) {
  if (!has_sandboxes_ || settings_.mps || !devices_.is_card(device)) return false;
  bool is_busy = false;
  for (const Lane& lane : devices_.lanes(device)) {
    for (const Lane::Occupant& timing : lane.occupants()) {
      if (settings(runs_.at(timing.run).steps.front().step.model).sandbox) return true;
      is_busy = true;
    }
  }
  const auto is_in_line = [&](const auto& entry) {
    const Waiting& other = entry.second.sample;
    return settings(other.step.model).sandbox && other.work_class <= waiting.work_class &&
           devices_.copy_for(other, device) != nullptr;
  };
  return is_busy && std::ranges::any_of(waits_.groups(), is_in_line);
}

// Whether another device would finish the step sooner than this free one.
bool Pool::is_better_elsewhere(const Waiting& waiting, const Copy& here) {
  if (here.predictor.runs() < kRunsToJudgeACopy) return false;
  const Duration takes = here.typical(waiting.step);
  for (const Copy& other : devices_.copies_for(waiting)) {
    if (&other == &here || other.predictor.runs() < kRunsToJudgeACopy) continue;
    const Duration busy = devices_.busy_for(other.device, waiting.work_class, now_);
    const Time there = now_ + busy + other.typical(waiting.step);
    if (there >= now_ + takes ||
        memory_needed(waiting, other) > residency_.room_for(waiting, other.device)) {
      continue;
    }
    // Others may keep taking that device. So a step waits for it no longer than it would take here,
    // unless it is too late to be of any use here.
    const Time worth_waiting_until = waiting.arrived + takes;
    const bool only_there = now_ + takes > waiting.due() && there <= waiting.due();
    if (devices_.count_open_lanes(other.device, waiting.work_class) > 0) return true;
    if (!only_there && now_ >= worth_waiting_until) continue;
    wake_by(only_there ? waiting.due() : worth_waiting_until);
    return true;
  }
  return false;
}

}  // namespace rateio::pool
