// The pool's rules for stopping a run of feeds on cores. Its chunk is computed again later.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// A lower class's run that is this near its end is waited for.
constexpr Duration kNearlyDone = std::chrono::milliseconds(10);

// Prompts that come within this time of the first, and this part of its run, are read with it.
constexpr Duration kLongestBurst = std::chrono::milliseconds(25);
constexpr int kBurstOneIn = 6;

}  // namespace

// A paused run holds its whole copy, so on cores one of a lower class is stopped instead.
void Pool::hurry_lower_class(const Stage& stage) {
  Run& run = runs_.at(*stage.run);
  const Class running = run.steps.front().work_class;
  const auto is_higher = [&](const Sequence* sequence) {
    return sequence->next.work_class < running && !is_held_back(sequence->next.tenant);
  };
  const bool is_wanted = stage.wanted_by.value_or(running) < running;
  if (run.cancelled || (!is_wanted && std::ranges::none_of(stage.seated, is_higher))) return;
  const Lane& lane = devices_.lanes(run.device)[run.lane];
  const Lane::Occupant& timing =
      *std::ranges::find(lane.occupants(), *stage.run, &Lane::Occupant::run);
  if (lane.kept_for() == running || (timing.speed > 0 && timing.outlook() <= kNearlyDone)) {
    next_seating_ = std::min(next_seating_, now_ + kNearlyDone);
  } else {
    cancel(*stage.run, run);
  }
}

// A run of prompts alone is planned for those who were there. Little is lost by planning it again
// for the rest of a burst, and another tenant should not have to sit out a long one.
void Pool::restart_prompts(Stage& stage) {
  Run& run = runs_.at(*stage.run);
  const auto is_prompt = [](const Waiting& feed) { return feed.step.kind == Step::Kind::kPrompt; };
  if (run.cancelled || !std::ranges::all_of(run.steps, is_prompt)) return;
  const Lane& lane = devices_.lanes(run.device)[run.lane];
  const Lane::Occupant& timing =
      *std::ranges::find(lane.occupants(), *stage.run, &Lane::Occupant::run);
  const Shares& shares = queue(timing.work_class).shares(run.device);
  const bool is_in_a_burst =
      now_ - stage.reading_since < std::min(kLongestBurst, timing.expected / kBurstOneIn);
  for (const Sequence* sequence : stage.seated) {
    const Waiting& feed = sequence->next;
    if (sequence->has_run || sequence->since <= timing.started || !is_prompt(feed) ||
        feed.work_class != timing.work_class) {
      continue;
    }
    const bool would_wait_long =
        timing.remaining() > std::max({kLongestAmongOthers, timing.progress, 2 * feed.alone}) &&
        !std::ranges::contains(run.parts, feed.tenant, &Run::Part::tenant) &&
        !shares.is_ahead_of(feed.tenant, run.steps.front().tenant);
    if (would_wait_long) stage.stopped_at = now_;
    if (would_wait_long || is_in_a_burst) {
      cancel(*stage.run, run);
      return;
    }
  }
}

}  // namespace rateio::pool
