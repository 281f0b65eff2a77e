// The pool's rules for filling a device's lanes.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

constexpr Duration kRoomForALateTimer = std::chrono::milliseconds(100);

}  // namespace

// Starts all that can start, highest class first. Returns whether anything changed.
bool Pool::serve(DeviceId device) {
  keep_floors(device);
  bool changed = false;
  const auto wing = wings_.find(device);
  for (const Class each : kClasses) {
    if (wing != wings_.end() && wing->second.kept_from == each) break;
    Progress progress = Progress::kMade;
    while (progress == Progress::kMade && queue(each).size() > 0) {
      if (Lane* lane = devices_.open_lane(device, each)) {
        progress = dispatch({device, each, lane});
      } else {
        progress = each == Class::kOnline && overtake(device) ? Progress::kMade : Progress::kNone;
      }
      if (progress != Progress::kMade) break;
      changed = true;
      triage(each);
    }
    // The lane is not idle: it is about to be used.
    if (progress == Progress::kWaitingForMore) break;
  }
  return changed;
}

Pool::Progress Pool::dispatch(const Opening& opening) {
  const Choice choice = choose(opening);
  if (choice.head == nullptr) return Progress::kNone;
  const Waiting& head = *choice.head;
  Queue& waiting = queue(opening.work_class);
  if (times_out_early(head)) {
    answer(head.request, Outcome::kTimedOut);
    return Progress::kMade;
  }
  if (!head.rank.background && !head.step.is_retry && soonest_finish(head) > head.deadline) {
    waiting.demote(head, now_);
    return Progress::kMade;
  }

  const auto awaited = waiting.shares(opening.device).awaited_until(head.tenant, now_);
  if (awaited && !choice.within_share &&
      devices_.count_open_lanes(opening.device, opening.work_class) == 1) {
    wake_by(*awaited);
    return Progress::kWaitingForMore;
  }

  if (head.step.is_feed()) return feed(opening, choice);
  const Copy& copy = *devices_.copy(head.step.model, opening.device);
  const Mates mates = gather_mates(choice, opening, copy);
  if (mates.count == 1) {
    start(mates.hosts, opening, choice);
    return Progress::kMade;
  }
  BatchLimits limits = limits_for(mates, opening, copy);
  limits.max_rows = rows_that_fit(mates, copy, limits.max_rows);
  const BatchPlan plan = plan_batch(mates.hosts, copy, limits);
  for (const Waiting* skipped : std::span(mates.hosts).first(plan.skip)) {
    if (skipped->due() == skipped->expiry) {
      // This takes the request's other steps too, and they may be among the mates.
      answer(skipped->request, Outcome::kTimedOut);
      break;
    }
    waiting.demote(*skipped, now_);
  }
  if (plan.skip > 0) return Progress::kMade;

  std::vector batch(mates.hosts.begin(), mates.hosts.begin() + static_cast<ptrdiff_t>(plan.take));
  if (plan.take == mates.hosts.size()) fill(batch, mates, copy, limits);
  if (const auto until = opening.overtakes ? std::nullopt : wait_for_more(batch, copy)) {
    wake_by(*until);
    return Progress::kWaitingForMore;
  }
  start(batch, opening, choice);
  return Progress::kMade;
}

std::optional<Time> Pool::wait_for_more(Steps batch, const Copy& copy) {
  const Waiting& head = *batch.front();
  const RunSize size = size_of(batch);
  const RunSize grown = size.with(head.step);
  if (batch.size() < queue(head.work_class).size() || head.step.is_retry ||
      grown.rows > copy.max_batch) {
    return std::nullopt;
  }
  // With no deadline to bound it, waiting may at most double a step's latency.
  Time latest_start = head.arrived + copy.typical(size);
  for (const Waiting* member : batch) {
    latest_start = std::min(latest_start, member->due() - copy.promise(grown));
    // A timer may be late, and that would fail it.
    if (member->start_by != kNever) {
      latest_start = std::min(latest_start, member->start_by - kRoomForALateTimer);
    }
  }
  const Duration saving = copy.typical(size) + copy.typical(head.step) - copy.typical(grown);
  // Once a run is mostly its rows there is little left to save, and holding it back in a burst only
  // makes the burst late.
  if (2 * saving < copy.typical(size)) return std::nullopt;
  return models_[index_of(head.step.model)].patience.wait({batch.size(), saving, latest_start},
                                                          now_);
}

}  // namespace rateio::pool
