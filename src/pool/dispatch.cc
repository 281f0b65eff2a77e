// The pool's rules for filling a free lane.
#include <algorithm>

#include "pool/batching.h"
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// How many waiting steps one decision weighs, which keeps its cost flat under a long backlog.
constexpr size_t kLookAhead = 128;

// Once the background has waited this long, it gets one part in so many of the time, come what may.
constexpr Duration kStarvedAfter = std::chrono::seconds(1);
constexpr int kStarvedShareOneIn = 10;

bool may_share_a_run(const Waiting& a, const Waiting& b) {
  return &a == &b ||
         (a.step.model == b.step.model && a.step.batch_key && a.step.batch_key == b.step.batch_key);
}

}  // namespace

// Returns whether anything changed, so that it is worth calling again.
bool Pool::dispatch(DeviceId device, Time now) {
  const Waiting* head = choose(device, now);
  if (head == nullptr) return false;
  const ModelId model = head->step.model;
  const Copy& copy = *devices_.copy(model, device);

  if (times_out_early(*head, now)) {
    answer(head->request, Outcome::kTimedOut);
    return true;
  }

  const auto mates = backlog_.batch_mates(*head, std::max<size_t>(kLookAhead, copy.max_batch));
  // Free lanes split the work rather than watch one of them do it all.
  const uint32_t free_lanes = mates.size() == backlog_.size() ? devices_.free_lanes(model) : 1;
  const uint32_t even_split = (count_rows(mates) + free_lanes - 1) / free_lanes;
  const BatchPlan plan = plan_batch(mates, copy.predictor,
                                    {.now = now,
                                     .max_rows = std::min(copy.max_batch, even_split),
                                     .finish_by = lane_needed_by(*head, device, now),
                                     .lanes = devices_.lanes(model)});
  if (plan.skip > 0) {
    for (const Waiting* skipped : std::span(mates).first(plan.skip)) {
      if (due(*skipped) == skipped->expiry) {
        // This takes the request's other steps too, and they may be among `mates`.
        answer(skipped->request, Outcome::kTimedOut);
        break;
      }
      backlog_.demote(*skipped);
    }
    return true;
  }

  const auto batch = std::span(mates).first(plan.take);
  if (const std::optional<Time> until = wait_for_more(batch, copy, now)) {
    next_wake_ = std::min(next_wake_, *until);
    return false;
  }
  start(batch, copy, now);
  return true;
}

// The step that the device's next run is built around, or null.
const Waiting* Pool::choose(DeviceId device, Time now) const {
  const auto first_from = [&](Backlog::Line::const_iterator from) -> const Waiting* {
    const auto found = std::find_if(from, backlog_.line().end(), [&](const auto& entry) {
      return devices_.copy(entry.second.step.model, device) != nullptr;
    });
    return found == backlog_.line().end() ? nullptr : &found->second;
  };
  const Waiting* first = first_from(backlog_.line().begin());
  if (first == nullptr || first->rank.background) return first;
  const Waiting* background = first_from(backlog_.first_background());
  return background != nullptr && has_its_turn(*background, *first, device, now) ? background
                                                                                 : first;
}

// Whether the background goes ahead of the first urgent step: for up to half of the time if that
// step can easily wait, and for a little of it regardless.
bool Pool::has_its_turn(const Waiting& background, const Waiting& urgent, DeviceId device,
                        Time now) const {
  const Duration since_last = now - background_started_;
  if (since_last <= 2 * background_took_) return false;
  if (background_since_ <= now - kStarvedAfter &&
      since_last > kStarvedShareOneIn * background_took_)
    return true;
  const auto takes = [&](const Step& step) {
    return devices_.copy(step.model, device)->predictor.promise(step.rows, step.row_size);
  };
  // A model that has never run could take any time, so it waits for an idle lane or to starve.
  const Duration delay = takes(background.step);
  return delay > Duration::zero() &&
         2 * (delay + takes(urgent.step) + backlog_.urgent_work() / devices_.lanes(device)) <=
             urgent.deadline - now;
}

// When a run around `head` must end, for the sake of steps that cannot join it.
Time Pool::lane_needed_by(const Waiting& head, DeviceId device, Time now) const {
  if (devices_.free_lanes(device) > 1) return kNever;
  const std::optional<Duration> slack = devices_.tightest_slack(device);
  Time needed = slack ? now + *slack : kNever;

  // When more is asked than can be done, a smaller batch saves one step and loses several.
  if (head.rank.background || demand_.lanes(now) < devices_.lanes(head.step.model)) {
    const Time unavoidable = devices_.soonest_finish(head.step, now);
    const auto end = backlog_.first_background();
    Duration ahead{};
    size_t weighed = 0;
    for (auto entry = backlog_.line().begin(); entry != end && weighed++ < kLookAhead; ++entry) {
      const Waiting& other = entry->second;
      const Copy* copy = devices_.copy(other.step.model, device);
      if (copy == nullptr || may_share_a_run(head, other)) continue;
      const Time start_by = other.deadline - ahead / devices_.lanes(device) -
                            copy->predictor.promise(other.step.rows, other.step.row_size);
      if (start_by >= unavoidable) needed = std::min(needed, start_by);
      ahead += other.cost;
    }
  }
  return devices_.next_release(device) <= needed ? kNever : needed;
}

std::optional<Time> Pool::wait_for_more(std::span<const Waiting* const> batch, const Copy& copy,
                                        Time now) {
  const Waiting& head = *batch.front();
  const Step& step = head.step;
  const uint32_t rows = count_rows(batch);
  const uint32_t grown = rows + step.rows;
  if (batch.size() < backlog_.size() || !step.batch_key || step.is_retry ||
      grown > copy.max_batch) {
    return std::nullopt;
  }
  const auto takes = [&](uint32_t n) { return copy.predictor.typical(n, step.row_size); };
  // With no deadline to bound it, waiting may at most double a step's latency.
  Time latest_start = head.arrived + takes(rows);
  for (const Waiting* member : batch) {
    latest_start =
        std::min(latest_start, due(*member) - copy.predictor.promise(grown, step.row_size));
  }
  const Duration saving = takes(rows) + takes(step.rows) - takes(grown);
  return models_[index_of(step.model)].patience.wait({batch.size(), saving, latest_start}, now);
}

void Pool::start(std::span<const Waiting* const> batch, const Copy& copy, Time now) {
  const Waiting& head = *batch.front();
  const Duration takes = copy.predictor.typical(count_rows(batch), head.step.row_size);
  if (head.rank.background) {
    background_started_ = now;
    background_took_ = takes / devices_.lanes(copy.device);
  }
  models_[index_of(head.step.model)].patience.on_start();

  StartRun action{.run = RunId{next_run_++},
                  .model = head.step.model,
                  .device = copy.device,
                  .lanes = {devices_.occupy(copy.device, now + takes)}};
  Run run{.device = copy.device, .lanes = action.lanes, .started = now};
  action.steps.reserve(batch.size());
  run.steps.reserve(batch.size());
  for (const Waiting* member : batch) {
    action.steps.push_back({member->request, member->step.tag});
    run.steps.push_back(backlog_.take(*member, run.steps.empty()));
  }
  runs_.emplace(action.run, std::move(run));
  actions_.emplace_back(std::move(action));
}

}  // namespace rateio::pool
