// The pool's rules for whose step a run is built around, within one class.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// How many tenants are asked whether they are within their shares.
constexpr size_t kMostTenantsAsked = 64;

// Most searches for a step that could overtake find none, and there is one at every event. So each
// try beyond these puts off the next full search, and leaves only hasty ones meanwhile.
constexpr size_t kFreeTries = 16;
constexpr Duration kPauseForEachTry = std::chrono::microseconds(250);

// Once a background has waited this long, it gets one part in so many of its tenant's time.
constexpr Duration kStarvedAfter = std::chrono::seconds(1);
constexpr int kStarvedShareOneIn = 10;

// From a tenant that can easily wait.
constexpr Duration kMostBorrowed = std::chrono::milliseconds(250);

// A run is wastefully small if its steps take this many times what they would in a full one. They
// may then be passed over for one part in so many of the time that they have to spare.
constexpr double kWasteful = 1.25;
constexpr int kPassedOverOneIn = 3;

// A copy's first runs are slow, and say little of those to come.
constexpr uint64_t kRunsToJudgeACopy = 3;

}  // namespace

// Tenants within their shares go first, by deadline: they are owed all that they ask for, so the
// order costs nobody any device time. The others take turns by share.
Choice Pool::choose(const Opening& opening) {
  const Shares& shares = queue(opening.work_class).shares(opening.device);
  if (shares.order().size() > kFewTenants && are_all_in_use(opening)) return {};
  Choice choice = choose_by_turn(opening);
  // A search that was cut short may have missed a quick step, and those are mostly due first.
  const bool is_in_doubt = choice.head == nullptr && opening.most_tries != SIZE_MAX;
  if (!is_in_doubt && (choice.head == nullptr || shares.order().size() == 1)) return choice;
  const Waiting* earliest = first_due(opening);
  if (earliest == nullptr && choice.head == nullptr) return choice;
  if (choice.head == nullptr) choice = {earliest, earliest->tenant};

  prefer_those_within_shares(choice, opening);
  // A much tighter SLO may borrow the run from one with time to spare.
  if (earliest != nullptr && earliest->deadline < choice.head->deadline &&
      !earliest->rank.background && !choice.head->rank.background &&
      !shares.is_ahead(earliest->tenant, now_, kMostBorrowed) &&
      can_easily_wait(*choice.head, earliest->deadline - earliest->arrived, opening.device)) {
    return {earliest, choice.owed};
  }
  return choice;
}

Choice Pool::choose_by_turn(const Opening& opening) {
  const Shares::Order& order = queue(opening.work_class).shares(opening.device).order();
  size_t tries_left = opening.most_tries;
  Choice choice;
  for (auto next = order.begin(); next != order.end() && !choice.head && tries_left > 0; ++next) {
    choice = {head_of(next->second, opening, tries_left), next->second};
  }
  if (const size_t tries = opening.most_tries - tries_left;
      opening.overtakes && tries > kFreeTries) {
    Time& until = searches_[index_of(opening.device)].hasty_until;
    until = std::max(until, now_) + static_cast<int64_t>(tries - kFreeTries) * kPauseForEachTry;
  }
  return choice;
}

// The next step of the tenant with the earliest deadline, among those that have one; or null.
const Waiting* Pool::first_due(const Opening& opening) {
  Queue& waiting = queue(opening.work_class);
  size_t tries_left = opening.most_tries;
  for (const auto& [deadline, tenant] :
       waiting.by_deadline() | std::views::take(kMostTenantsAsked)) {
    if (const Waiting* head = head_of(tenant, opening, tries_left)) {
      // It may have come within its share since it was ruled out, and this is its last chance.
      waiting.set_contends(tenant, true);
      return head;
    }
    if (tries_left == 0) break;
  }
  return nullptr;
}

void Pool::prefer_those_within_shares(Choice& choice, const Opening& opening) {
  Queue& waiting = queue(opening.work_class);
  const Queue::Deadlines& contenders = waiting.contenders();
  size_t tries_left = opening.most_tries;
  auto next = contenders.begin();
  for (size_t asked = 0; next != contenders.end() && asked < kMostTenantsAsked && tries_left > 0;
       ++asked) {
    const auto [deadline, tenant] = *next++;
    // Priorities may give a tenant a head that is due later than its earliest step.
    if (choice.within_share &&
        (choice.head->rank.background || choice.head->deadline <= deadline)) {
      break;
    }
    if (!waiting.shares(opening.device).is_waiting(tenant)) continue;
    if (!is_within_share(*waiting.backlog(tenant).earliest())) {
      waiting.set_contends(tenant, false);
      continue;
    }
    const Waiting* head = head_of(tenant, opening, tries_left);
    if (head != nullptr && (!choice.within_share || head->deadline < choice.head->deadline)) {
      choice = {head, choice.owed, true};
    }
  }
}

// Whether only a few models wait, and none can have another run here. That spares asking each of
// their tenants, at every event while a lane is free.
bool Pool::are_all_in_use(const Opening& opening) const {
  const Queue& waiting = queue(opening.work_class);
  const auto is_no_use = [&](ModelId model) {
    const Waiting any{.work_class = opening.work_class, .step = {.model = model}};
    const Copy* copy = devices_.copy(model, opening.device);
    return copy == nullptr || is_in_use(*copy, any) || has_all_its_cores(any, opening.device);
  };
  return waiting.models().size() <= kFreeTries && std::ranges::all_of(waiting.models(), is_no_use);
}

bool Pool::fits(const Waiting& waiting, const Opening& opening) {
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
}

// False where a run around the urgent step would be wastefully small, and another of its devices
// will be free while it still has most of its time to spare.
bool Pool::is_ripe(const Waiting& waiting, DeviceId device) const {
  if (devices_.copies(waiting.step.model).size() == 1 || !waiting.step.batch_key ||
      waiting.step.is_feed() || waiting.step.is_retry) {
    return true;
  }
  const Copy* copy = devices_.copy(waiting.step.model, device);
  if (copy == nullptr) return true;
  const Backlog::Totals totals = backlog(waiting).totals(waiting.step.model);
  const auto steps = static_cast<uint32_t>(std::min<size_t>(
      totals.steps - totals.background_steps, std::max(1U, copy->max_batch / waiting.step.rows)));
  const Duration takes = copy->typical(RunSize{steps * waiting.step.rows, waiting.step.row_size});
  if (takes <= scaled(waiting.cost * steps, kWasteful)) return true;
  const Duration to_spare = std::min(waiting.due() - takes, waiting.start_by) - waiting.arrived;
  return !is_free_elsewhere(waiting, device, waiting.arrived + to_spare / kPassedOverOneIn);
}

// The tenant's next step for this opening, or null.
const Waiting* Pool::head_of(TenantId tenant, const Opening& opening, size_t& tries_left) {
  const Queue& waiting = queue(opening.work_class);
  if (!waiting.shares(opening.device).is_waiting(tenant)) return nullptr;
  if (const Time until = quotas_[index_of(tenant)].spent_until(); until > now_) {
    wake_by(until);
    return nullptr;
  }
  const auto passes = [&](const Waiting& step) {
    if (tries_left > 0) --tries_left;
    return fits(step, opening);
  };
  const Backlog::Filter filter = std::ref(passes);
  const size_t most_tries = tries_left;
  const Waiting* urgent = waiting.first(tenant, opening.device, false, filter, most_tries);
  // Among many cards one is always about to be free. If the most urgent step always took it, tight
  // SLOs would fill them all with runs of a row or two, and leave nothing for the rest.
  if (urgent != nullptr && waiting.models().size() > 1 && !is_ripe(*urgent, opening.device)) {
    const auto is_riper = [&](const Waiting& step) {
      return step.rank.priority == urgent->rank.priority && is_ripe(step, opening.device) &&
             fits(step, opening);
    };
    const Waiting* ripe =
        waiting.first(tenant, opening.device, false, std::ref(is_riper), kFreeTries);
    if (ripe != nullptr) urgent = ripe;
  }
  const Waiting* background = waiting.first(tenant, opening.device, true, filter, most_tries);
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
  if (sandboxed_.empty() || settings_.mps || !devices_.is_card(device)) return false;
  bool is_busy = false;
  for (const Lane& lane : devices_.lanes(device)) {
    for (const Lane::Occupant& timing : lane.occupants()) {
      if (settings(runs_.at(timing.run).steps.front().step.model).sandbox) return true;
      is_busy = true;
    }
  }
  const auto is_in_line = [&](Class each) {
    const auto waits_here = [&](ModelId model) {
      const auto may_run = [&](TenantId tenant) {
        return devices_.copy_for(waits_.groups().at({tenant, model, each}).sample, device) !=
               nullptr;
      };
      return settings(model).sandbox && devices_.copy(model, device) != nullptr &&
             std::ranges::any_of(queue(each).tenants_of(model), may_run);
    };
    // Either list has all that are both, so the shorter will do.
    const std::span<const ModelId> models = queue(each).models();
    return each <= waiting.work_class &&
           std::ranges::any_of(models.size() < sandboxed_.size() ? models : sandboxed_, waits_here);
  };
  return is_busy && std::ranges::any_of(kClasses, is_in_line);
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
