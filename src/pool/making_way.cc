// The pool's rules for when online work gives up its lane: to quicker online work, and to a floor.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// A step overtakes a run that would keep it waiting this many times as long as it takes itself.
constexpr int kMuchSlower = 4;
// Less than this is not worth a change of threads.
constexpr Duration kShortestWaitSaved = std::chrono::milliseconds(5);
constexpr Duration kGuessForANewModel = std::chrono::milliseconds(10);
// Its own tenant's more pressing steps leave a run one part in ten.
constexpr double kPriceForPressingSteps = 1.0 / 9;

Duration too_long_for(Duration step) { return std::max(kMuchSlower * step, kShortestWaitSaved); }

auto online_runs_of(const Lane& lane) {
  return lane.occupants() | std::views::filter([](const Lane::Occupant& occupant) {
           return occupant.work_class == Class::kOnline;
         });
}

// How long a step would have to wait for the lane's quickest online run.
Duration shortest_outlook(const Lane& lane) {
  Duration shortest = kLongestDuration;
  for (const Lane::Occupant& run : online_runs_of(lane))
    shortest = std::min(shortest, run.outlook());
  return shortest;
}

}  // namespace

// With every lane taken, starts a quick online run over a slow one. Returns whether anything
// changed.
bool Pool::overtake(DeviceId device) {
  if (queue(Class::kOnline).shares(device).order().empty()) return false;
  for (Lane& lane : devices_.lanes(device)) {
    Duration overdrawn{};
    for (const Lane::Occupant& run : online_runs_of(lane)) {
      overdrawn = std::max(overdrawn, -run.tolerance);
      // A run that goes on and on becomes worth overtaking with no event to say so.
      if (run.speed > 0) wake_by(now_ + std::max(kShortestWaitSaved, run.progress / 4));
    }
    if (lane.kept_for() || lane.online_runs() == kOnlineSeats) continue;
    if (shortest_outlook(lane) < kShortestWaitSaved) continue;
    if (overdrawn > Duration::zero()) {
      wake_by(now_ + std::max<Duration>(overdrawn, std::chrono::milliseconds(1)));
    } else if (dispatch({device, Class::kOnline, &lane, true}) == Progress::kMade) {
      return true;
    }
  }
  return false;
}

bool Pool::may_overtake(const Waiting& waiting, const Copy& copy, const Lane& lane) const {
  const uint32_t depth = lane.online_runs();
  // A model that has never run may prove slow, so it leaves the last seat to one known to be quick.
  const uint32_t seats = copy.predictor.runs() > 0 ? kOnlineSeats : kOnlineSeats - 1;
  if (waiting.work_class != Class::kOnline || depth == 0 || depth >= seats) return false;
  const Duration takes =
      copy.predictor.runs() > 0 ? copy.typical(waiting.step) : kGuessForANewModel;
  const auto is_free_soon = [&](const Lane& any) {
    return shortest_outlook(any) < too_long_for(takes);
  };
  const auto gives_way = [&](const Lane::Occupant& run) {
    return gives_way_to(run, waiting, takes);
  };
  return std::ranges::none_of(devices_.lanes(copy.device), is_free_soon) &&
         std::ranges::all_of(online_runs_of(lane), gives_way);
}

bool Pool::gives_way_to(const Lane::Occupant& timing, const Waiting& waiting,
                        Duration takes) const {
  const Run& slow = runs_.at(timing.run);
  const Waiting& other = slow.steps.front();
  const bool is_its_own = other.tenant == waiting.tenant;
  if (!settings(other.step.model).interruptible) return false;
  if (other.step.model == waiting.step.model) {
    // If that one is unexpectedly slow, this one may be too.
    if (timing.expected < too_long_for(takes)) return false;
    // Steps that could have shared a run keep their order, which is what fills the next.
    const bool are_mates = other.step.batch_key && other.step.batch_key == waiting.step.batch_key;
    if (are_mates &&
        !(is_its_own ? waiting.rank.priority < other.rank.priority : is_within_share(waiting))) {
      return false;
    }
  }
  // Going first gets nobody more than their share.
  const Duration uncharged = std::max(Duration::zero(), timing.progress - timing.expected);
  const Shares& shares = queue(Class::kOnline).shares(slow.device);
  if (!is_its_own && shares.is_ahead_of(waiting.tenant, other.tenant, uncharged)) return false;
  return now_ + takes <= can_be_paused_until(timing) ||
         (waiting.due() < slow.deadline && (is_its_own || is_within_share(waiting)));
}

// It then still has twice the time that it needs. One that is late anyway has nothing to lose.
Time Pool::can_be_paused_until(const Lane::Occupant& timing) const {
  const Time deadline = runs_.at(timing.run).deadline;
  if (deadline == kNever || now_ + timing.remaining() > deadline) return kNever;
  return deadline - 2 * std::max(timing.remaining(), timing.expected / 8);
}

// Before a run around `head` overtakes those on its lane.
void Pool::ask_to_yield(const Waiting& head, const Opening& opening) {
  Lane& lane = *opening.lane;
  uint32_t overtakers = lane.online_runs();
  for (const Lane::Occupant& timing : online_runs_of(lane)) {
    Run& slow = runs_.at(timing.run);
    const Waiting& other = slow.steps.front();
    // However many overtake it, it keeps its tenant's share of the lane.
    const double part =
        std::min(0.99, queue(Class::kOnline).shares(opening.device).part(other.tenant));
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
  ByClass<bool> waiting{};
  for (const Class each : kClasses) {
    waiting[index_of(each)] = each != Class::kOnline && choose({device, each}).head != nullptr;
  }
  const std::optional<Duration> slack = devices_.tightest_slack(device, Class::kOnline);
  for (Lane& lane : devices_.lanes(device)) {
    lane.keep_floors(waiting, settings_.floor, slack ? *slack / 2 : kLongestDuration, now_);
    if (lane.kept_for()) wake_by(lane.slice_ends());
  }
}

}  // namespace rateio::pool
