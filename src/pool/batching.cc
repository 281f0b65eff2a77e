#include "pool/batching.h"

#include <algorithm>

namespace rateio::pool {
namespace {

// Rows that lengthen a run by less than this are free, whoever is in a hurry.
constexpr double kFreeGrowth = 1.05;
constexpr Duration kUsualChunk = std::chrono::milliseconds(250);
constexpr size_t kMostSkipped = 32;
// Beyond this many, the numbers to skip are tried in growing strides.
constexpr size_t kSkipsTriedOneByOne = 4;

// How many of `steps`, from the front, can join `run` if it starts at `start`.
size_t count_joiners(RunSize run, Steps steps, const Copy& copy, const BatchLimits& limits,
                     Time start) {
  Time finish_by = limits.finish_by;
  std::optional<Duration> free;
  const RunSize before = run;
  size_t best = 0;
  for (size_t count = 1; count <= steps.size(); ++count) {
    const Waiting& joiner = *steps[count - 1];
    run = run.with(joiner.step);
    if (run.rows > limits.max_rows) break;
    // One that is about to expire anyway has no say.
    if (joiner.due() < finish_by && joiner.due() >= start + copy.typical(joiner.step)) {
      finish_by = joiner.due();
    }
    if (finish_by != kNever) {
      // Nothing can be promised before the first run, so learn from a short one.
      if (copy.predictor.runs() == 0) break;
      if (!free) free = scaled(copy.promise(before), kFreeGrowth);
      const Duration allowed = std::max(finish_by - start, *free);
      const Duration takes = copy.promise(run);
      // Estimates do not rise evenly, so one that is a little too long does not end the search.
      if (takes > allowed + allowed / 2) break;
      if (takes > allowed) continue;
    }
    best = count;
  }
  return best;
}

size_t largest_batch(Steps steps, const Copy& copy, BatchLimits limits, Time start) {
  limits.finish_by = std::min(limits.finish_by, steps.front()->due());
  return 1 + count_joiners(size_of(steps.first(1)), steps.subspan(1), copy, limits, start);
}

// How many of `steps` would be late if they ran batch after batch, and how many others for want of
// the time that they take.
double count_misses(Steps steps, const Copy& copy, BatchLimits limits) {
  double misses = 0;
  Time start = limits.now;
  while (!steps.empty() && steps.front()->due() != kNever) {
    const Steps batch = steps.first(largest_batch(steps, copy, limits, start));
    const Duration takes = copy.typical(size_of(batch));
    if (start + takes > batch.front()->due()) {
      ++misses;
      steps = steps.subspan(1);
      continue;
    }
    start += takes / limits.lanes;
    misses += limits.crowding * to_seconds(takes);
    steps = steps.subspan(batch.size());
    limits.finish_by = kNever;
  }
  return misses;
}

}  // namespace

BatchPlan plan_batch(Steps mates, const Copy& copy, BatchLimits limits) {
  // The halves of a failed batch are late already; splitting them further would only cost more.
  if (mates.front()->step.is_retry) {
    size_t count = 1;
    while (count < mates.size() && size_of(mates.first(count + 1)).rows <= limits.max_rows) ++count;
    return {.take = count};
  }
  const size_t take = largest_batch(mates, copy, limits, limits.now);
  if (take == mates.size()) return {.take = take};
  // A full batch cannot be made to leave more time.
  if (size_of(mates.first(take + 1)).rows > limits.max_rows) limits.crowding = 0;

  // The oldest step has the least slack, so serving it forces a small batch, which costs those
  // behind it their slack in turn. Left alone, that spiral ends with every batch at one row.
  size_t best_skip = 0;
  double fewest_late = count_misses(mates, copy, limits);
  for (size_t skip = 1; static_cast<double>(skip) <= fewest_late && skip < mates.size();
       skip += 1 + skip / kSkipsTriedOneByOne) {
    if (mates[skip]->due() == kNever) break;
    const double late = static_cast<double>(skip) + count_misses(mates.subspan(skip), copy, limits);
    // On a tie the larger batch wins, for it leaves more time to those still to come.
    if (late <= fewest_late) {
      best_skip = skip;
      fewest_late = late;
    }
  }
  return {best_skip, largest_batch(mates.subspan(best_skip), copy, limits, limits.now)};
}

BatchPlan plan_fill(RunSize run, Steps mates, const Copy& copy, const BatchLimits& limits,
                    bool may_skip) {
  BatchPlan best{.take = 0};
  for (size_t skip = 0; skip < kMostSkipped && skip + best.take < mates.size(); ++skip) {
    const size_t take = count_joiners(run, mates.subspan(skip), copy, limits, limits.now);
    if (take > best.take) best = {skip, take};
    if (!may_skip || mates[skip]->due() >= limits.finish_by) break;
  }
  return best;
}

RowSizes sizes_to_pad(Steps mates, const Copy& copy) {
  const uint64_t own = mates.front()->step.row_size;

  if (std::ranges::all_of(mates, [&](const Waiting* mate) { return mate->step.row_size == own; })) {
    return {own, own};
  }
  // Instances get their requests one by one, unpadded.
  if (copy.instances) {
    const auto [least, most] =
        std::ranges::minmax(mates, {}, [](const Waiting* mate) { return mate->step.row_size; });
    return {least->step.row_size, most->step.row_size};
  }
  // With nothing to go by, a run is taken to cost one more row.
  const double overhead = copy.predictor.overhead().value_or(static_cast<double>(own));

  std::map<uint64_t, uint64_t> rows_by_size;
  for (const Waiting* mate : mates) rows_by_size[mate->step.row_size] += mate->step.rows;
  const std::vector<std::pair<uint64_t, uint64_t>> sizes(rows_by_size.begin(), rows_by_size.end());
  // The least that the first n sizes can cost, in elements, and where their last run then starts.
  std::vector<double> cost(sizes.size() + 1);
  std::vector<size_t> from(sizes.size() + 1);
  for (size_t end = 1; end <= sizes.size(); ++end) {
    uint64_t rows = 0;
    for (size_t begin = end; begin-- > 0;) {
      rows += sizes[begin].second;
      const uint64_t runs = (rows + copy.max_batch - 1) / copy.max_batch;
      const double total = cost[begin] + overhead * static_cast<double>(runs) +
                           static_cast<double>(rows) * static_cast<double>(sizes[end - 1].first);
      if (begin + 1 == end || total <= cost[end]) {
        cost[end] = total;
        from[end] = begin;
      }
    }
  }
  size_t end = sizes.size();
  while (sizes[from[end]].first > own) end = from[end];
  return {sizes[from[end]].first, sizes[end - 1].first};
}

RunSize size_of(Steps steps) {
  RunSize size;
  for (const Waiting* waiting : steps) size = size.with(waiting->step);
  return size;
}

Duration batched_cost(const Step& step, const Copy& copy, std::optional<Duration> slo) {
  // A prompt comes back to the queue after each chunk.
  if (step.is_feed()) return std::min<Duration>(copy.typical(step), kUsualChunk);
  RunSize run{step.batch_key ? std::max(step.rows, copy.max_batch) : step.rows, step.row_size};
  Duration takes = copy.typical(run);
  // A step waits out one run and then has its own, so each may take half of the SLO.
  while (slo && run.rows > step.rows && takes > *slo / 2) {
    run.rows = std::max(step.rows, run.rows * 3 / 4);
    takes = copy.typical(run);
  }
  return scaled(takes, static_cast<double>(step.rows) / run.rows);
}

}  // namespace rateio::pool
