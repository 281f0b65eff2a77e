// The pool's rules for when online work gives up its lane: to quicker online work, and to a floor.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

constexpr Duration kGuessForANewModel = std::chrono::milliseconds(10);
// Its own tenant's more pressing steps leave a run one part in ten.
constexpr double kPriceForPressingSteps = 1.0 / 9;
// For a search that may not be a full one: by turn, and again by deadline.
constexpr size_t kHastyTries = 4;

auto online_runs_of(const Lane& lane) {
  return lane.occupants() | std::views::filter([](const Lane::Occupant& occupant) {
           return occupant.work_class == Class::kOnline;
         });
}

}  // namespace

// With every lane taken, starts a quick online run over a slow one. Returns whether anything
// changed.
bool Pool::overtake(DeviceId device) {
  if (queue(Class::kOnline).shares(device).order().empty()) return false;
  const Duration outlook = devices_.shortest_outlook(device);
  const bool is_worth_a_look = outlook >= too_long_for(queue(Class::kOnline).quickest());
  const size_t most_tries = now_ < searches_[index_of(device)].hasty_until ? kHastyTries : SIZE_MAX;
  for (Lane& lane : devices_.lanes(device)) {
    const Lane::Occupant* top = lane.last_online();
    if (top == nullptr) continue;
    charge_overrun(*top);
    // A run that goes on and on becomes worth overtaking with no event to say so.
    wake_by(now_ + std::max(kShortestWaitSaved, top->progress / 4));
    if (!is_worth_a_look || lane.online_runs() == kOnlineSeats) continue;
    for (const Duration left : {top->tolerance, top->tolerance_of_long}) {
      if (left < Duration::zero())
        wake_by(now_ + std::max<Duration>(-left, std::chrono::milliseconds(1)));
    }
    if (top->tolerance < Duration::zero()) continue;
    const Opening opening{device, Class::kOnline, &lane, true, outlook, most_tries};
    if (dispatch(opening) == Progress::kMade) return true;
  }
  return false;
}

// Whether the lane's runs let an online step go first. The caller knows whether that is worth it.
bool Pool::may_overtake(const Waiting& waiting, const Copy& copy, const Lane& lane) const {
  const uint32_t depth = lane.online_runs();
  const bool is_known = waiting.step.is_feed() ? copy.pace.is_known() : copy.predictor.runs() > 0;
  const Duration takes = is_known ? copy.typical(waiting.step) : kGuessForANewModel;
  // Nothing can overtake the run in the last seat, so that must be known to be harmless.
  const Duration harmless =
      std::max(kLongStep, devices_.tightest_slack(copy.device, Class::kOnline).value_or(takes));
  const uint32_t seats = is_known && takes <= harmless ? kOnlineSeats : kOnlineSeats - 1;
  if (depth == 0 || depth >= seats || lane.shortest_outlook() < too_long_for(takes)) return false;
  // Nor is it worth it where another of its devices has a run about to end. Among many cards there
  // is always a slow run, so each step would overtake as it came, and none would be batched.
  const auto is_soon_free = [&](const Copy& other) {
    const Duration outlook = devices_.shortest_outlook(other.device);
    return &other != &copy && outlook < too_long_for(takes) &&
           outlook + other.typical(waiting.step) < too_long_for(takes) + takes;
  };
  if (std::ranges::any_of(devices_.copies_for(waiting), is_soon_free)) return false;
  return std::ranges::all_of(online_runs_of(lane), [&](const Lane::Occupant& run) {
    // Only the thread of a run's first lane can be made to yield.
    const Run& slow = runs_.at(run.run);
    return &devices_.lanes(slow.device)[slow.lane] == &lane && gives_way_to(run, waiting, takes);
  });
}

bool Pool::gives_way_to(const Lane::Occupant& timing, const Waiting& waiting,
                        Duration takes) const {
  const Run& slow = runs_.at(timing.run);
  const Waiting& other = slow.steps.front();
  const bool is_its_own = other.tenant == waiting.tenant;
  if (!settings(other.step.model).interruptible) return false;
  if (takes > kLongStep && timing.tolerance_of_long < Duration::zero()) return false;
  if (other.step.model == waiting.step.model) {
    // If that one is unexpectedly slow, this one may be too, unless the input is to blame.
    if (timing.expected < too_long_for(takes) && (is_its_own || !is_within_share(waiting)))
      return false;
    // Steps that could have shared a run keep their order, which is what fills the next.
    const bool are_mates = other.step.batch_key && other.step.batch_key == waiting.step.batch_key;
    if (are_mates &&
        !(is_its_own ? waiting.rank.priority < other.rank.priority : is_within_share(waiting))) {
      return false;
    }
  }
  // Going first gets nobody more than their share.
  const Shares& shares = queue(Class::kOnline).shares(slow.device);
  if (!is_its_own && shares.is_ahead_of(waiting.tenant, other.tenant)) return false;
  if (now_ + takes <= can_be_paused_until(timing)) return true;

  // One of the two may be late.
  if (is_its_own) return waiting.due() < slow.deadline;
  const bool can_wait = 2 * (timing.remaining() + takes) <= waiting.due() - now_;
  return is_within_share(waiting) &&
         (waiting.due() < slow.deadline || (!can_wait && !is_within_share(other)));
}

// It then still has twice the time that it needs. One that is late anyway has nothing to lose.
Time Pool::can_be_paused_until(const Lane::Occupant& timing) const {
  const Time deadline = runs_.at(timing.run).deadline;
  if (deadline == kNever || now_ + timing.remaining() > deadline) return kNever;
  return deadline - 2 * std::max(timing.remaining(), timing.expected / 8);
}

// Before a run around `head` overtakes those on its lane.
void Pool::ask_to_yield(const Waiting& head, TenantId owed, const Opening& opening) {
  Lane& lane = *opening.lane;
  uint32_t overtakers = lane.online_runs();
  // The slow runs were charged in advance, so the turns move on only as fast as those who overtake.
  Shares& shares = queue(Class::kOnline).shares(opening.device);

  std::vector<TenantId> slow_tenants;
  for (const Lane::Occupant& timing : online_runs_of(lane))
    slow_tenants.push_back(runs_.at(timing.run).steps.front().tenant);
  if (!std::ranges::contains(slow_tenants, owed)) {
    slow_tenants.push_back(owed);
    shares.reach_turn_of(
        std::ranges::min(slow_tenants, {}, [&](TenantId id) { return shares.turn(id); }));
  }

  for (const Lane::Occupant& timing : online_runs_of(lane)) {
    Run& slow = runs_.at(timing.run);
    const Waiting& other = slow.steps.front();
    // However many overtake it, it keeps its tenant's share of the lane.
    const double part = std::min(0.99, shares.part(other.tenant));
    const bool is_pressing = head.rank.priority < other.rank.priority ||
                             (!head.rank.background && slow.deadline == kNever);
    const double own_price = is_pressing ? kPriceForPressingSteps : 1;
    lane.set_price(timing.run, other.tenant == head.tenant ? own_price : part / (1 - part));
    if (overtakers > slow.most_overtakers) {
      slow.most_overtakers = overtakers;
      actions_.emplace_back(YieldRun{timing.run, lane.id(), timing.seat, overtakers});
    }
    --overtakers;
  }
}

void Pool::keep_floors(DeviceId device) {
  if (settings_.floor == ByClass<double>{}) return;
  const Queue& online = queue(Class::kOnline);
  Lane::Claims claims{.is_pressed = !online.by_deadline().empty() || online.quickest() <= kLongStep,
                      .online_slack = devices_.tightest_slack(device, Class::kOnline)};
  for (const Class each : kClasses) {
    claims.waiting[index_of(each)] =
        each != Class::kOnline && choose({device, each}).head != nullptr;
  }
  for (Lane& lane : devices_.lanes(device)) {
    lane.keep_floors(claims, settings_.floor, now_);
    if (lane.kept_for()) wake_by(lane.slice_ends());
  }
}

}  // namespace rateio::pool
