#include "pool/batching.h"

#include <algorithm>

namespace rateio::pool {
namespace {

using Steps = std::span<const Waiting* const>;

// Rows that lengthen a run by less than this are free, whoever is in a hurry.
constexpr double kFreeGrowth = 1.05;
constexpr size_t kMostSkipped = 32;

size_t largest_batch(Steps steps, const Predictor& predictor, const BatchLimits& limits,
                     Time start) {
  const Step& first = steps.front()->step;
  const Time alone = start + predictor.typical(first.rows, first.row_size);
  size_t count = 1;
  uint32_t rows = first.rows;
  Time finish_by = std::min(limits.finish_by, due(*steps.front()));
  for (; count < steps.size() && rows + steps[count]->step.rows <= limits.max_rows; ++count) {
    rows += steps[count]->step.rows;
    // One that is about to expire anyway has no say.
    if (const Time end = due(*steps[count]); end >= alone) finish_by = std::min(finish_by, end);
  }
  if (finish_by == kNever) return count;
  // Nothing can be promised before the first run, so learn from a short one.
  if (predictor.runs() == 0) return 1;

  const Duration allowed = std::max(
      finish_by - start, scaled(predictor.promise(first.rows, first.row_size), kFreeGrowth));
  while (count > 1 && predictor.promise(rows, first.row_size) > allowed) {
    rows -= steps[--count]->step.rows;
  }
  return count;
}

// How many of `steps` would be late if they ran batch after batch.
size_t count_misses(Steps steps, const Predictor& predictor, BatchLimits limits) {
  size_t misses = 0;
  Time start = limits.now;
  while (!steps.empty() && due(*steps.front()) != kNever) {
    const Steps batch = steps.first(largest_batch(steps, predictor, limits, start));
    const Duration takes = predictor.typical(count_rows(batch), batch.front()->step.row_size);
    if (start + takes > due(*batch.front())) {
      ++misses;
      steps = steps.subspan(1);
      continue;
    }
    start += takes / limits.lanes;
    steps = steps.subspan(batch.size());
    limits.finish_by = kNever;
  }
  return misses;
}

}  // namespace

BatchPlan plan_batch(Steps mates, const Predictor& predictor, const BatchLimits& limits) {
  // The halves of a failed batch are late already; splitting them further would only cost more.
  if (const Step& first = mates.front()->step; first.is_retry) {
    size_t count = 1;
    while (count < mates.size() && count_rows(mates.first(count + 1)) <= limits.max_rows) ++count;
    return {.take = count};
  }
  const size_t take = largest_batch(mates, predictor, limits, limits.now);
  if (take == mates.size()) return {.take = take};

  // The oldest step has the least slack, so serving it forces a small batch, which costs those
  // behind it their slack in turn. Left alone, that spiral ends with every batch at one row.
  size_t best_skip = 0;
  size_t fewest_late = count_misses(mates, predictor, limits);
  for (size_t skip = 1; skip <= fewest_late && skip < std::min(mates.size(), kMostSkipped);
       ++skip) {
    if (due(*mates[skip]) == kNever) break;
    const size_t late = skip + count_misses(mates.subspan(skip), predictor, limits);
    // On a tie the larger batch wins, for it leaves more time to those still to come.
    if (late <= fewest_late) {
      best_skip = skip;
      fewest_late = late;
    }
  }
  return {best_skip, largest_batch(mates.subspan(best_skip), predictor, limits, limits.now)};
}

uint32_t count_rows(Steps steps) {
  uint32_t rows = 0;
  for (const Waiting* waiting : steps) rows += waiting->step.rows;
  return rows;
}

Time due(const Waiting& waiting) {
  return waiting.rank.background ? waiting.expiry : std::min(waiting.deadline, waiting.expiry);
}

Duration batched_cost(const Step& step, const Predictor& predictor, uint32_t max_rows,
                      std::optional<Duration> slo) {
  uint32_t rows = step.batch_key ? std::max(step.rows, max_rows) : step.rows;
  Duration takes = predictor.typical(rows, step.row_size);
  // A step waits out one run and then has its own, so each may take half of the SLO.
  while (slo && rows > step.rows && takes > *slo / 2) {
    rows = std::max(step.rows, rows * 3 / 4);
    takes = predictor.typical(rows, step.row_size);
  }
  return scaled(takes, static_cast<double>(step.rows) / rows);
}

}  // namespace rateio::pool
