#include "plan/advise/measure.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rateio::plan::advise {
namespace {

// How many readings had each value, which gives percentiles with no sorting.
class ComputeCounts {
 public:
  void add(double milli) { ++counts_[std::min(static_cast<uint32_t>(milli), kWholeCard)]; }

  uint64_t count() const { return std::accumulate(counts_.begin(), counts_.end(), uint64_t{0}); }

  // 0 where there is no reading.
  uint32_t percentile(double part) const {
    const auto rank = static_cast<uint64_t>(std::ceil(part * static_cast<double>(count())));
    uint64_t seen = 0;
    for (uint32_t value = 0; value <= kWholeCard; ++value) {
      seen += counts_[value];
      if (seen >= rank) return value;
    }
    return 0;
  }

 private:
  std::array<uint64_t, kWholeCard + 1> counts_{};
};

uint32_t select_percentile(std::vector<uint32_t>& values, double part) {
  const auto rank = static_cast<ptrdiff_t>(std::ceil(part * static_cast<double>(values.size())));
  std::ranges::nth_element(values, values.begin() + rank - 1);
  return values[rank - 1];
}

void measure_compute(const History& history, const Census& census, const Workload& workload,
                     Measured& measured) {
  ComputeCounts means;
  ComputeCounts peaks;
  ComputeCounts busy;
  double sum = 0;
  for (const uint32_t index : workload.tracks) {
    const Track& track = history.tracks[index];
    const double scale = compute_scale(census, track);
    for (const Sample sample : track.samples) {
      if (!sample.has_compute()) continue;
      sum += scale * sample.compute;
      means.add(scale * sample.compute);
      peaks.add(scale * sample.compute_peak);
      if (sample.compute_peak >= kIdleBelow) busy.add(scale * sample.compute_peak);
    }
  }
  const auto all = static_cast<double>(means.count());
  if (all == 0) return;
  measured.compute = Spread{sum / all, means.percentile(0.95), peaks.percentile(1)};
  measured.usual_peak = peaks.percentile(0.999);
  measured.while_busy = busy.percentile(0.95);
  const double idle = all - static_cast<double>(busy.count());
  measured.idle_part = idle / all;
  measured.idle_hours = idle * static_cast<double>(history.step.count()) / 3600;
}

void measure_memory(const History& history, const Workload& workload, Measured& measured) {
  std::vector<uint32_t> readings;
  for (const uint32_t index : workload.tracks) {
    for (const Sample sample : history.tracks[index].samples) {
      if (sample.has_memory()) readings.push_back(sample.memory_mib);
    }
  }
  if (readings.empty()) return;
  const double sum = std::accumulate(readings.begin(), readings.end(), 0.0);
  const uint32_t peak = std::ranges::max(readings);
  measured.memory_mib =
      Spread{sum / static_cast<double>(readings.size()), select_percentile(readings, 0.95), peak};
  measured.is_flat = select_percentile(readings, 0.1) >= 0.97 * peak;
}

uint32_t steps_observed(const History& history, const Workload& workload) {
  uint32_t first = workload.end;
  for (const uint32_t index : workload.tracks) first = std::min(first, history.tracks[index].first);
  std::vector<uint8_t> seen(workload.end - first);
  for (const uint32_t index : workload.tracks) {
    const Track& track = history.tracks[index];
    for (size_t i = 0; i < track.samples.size(); ++i) {
      if (!track.samples[i].is_missing()) seen[track.first - first + i] = 1;
    }
  }
  return std::ranges::count(seen, 1);
}

}  // namespace

Measured measure(const History& history, const Census& census, const Workload& workload) {
  Measured measured{.observed = history.step * steps_observed(history, workload)};
  measure_compute(history, census, workload, measured);
  measure_memory(history, workload, measured);
  for (const Stint& stint : workload.stints) {
    measured.hours += to_seconds(history.step) / 3600 * (stint.end - stint.first) * stint.cards;
  }
  measured.hours = std::max(measured.hours, measured.idle_hours);
  return measured;
}

double compute_scale(const Census& census, const Track& track) {
  const Model& model = census.models[census.model_of_card[track.card]];
  return static_cast<double>(compute_of_instance(track.allocation.mig_profile, model)) / kWholeCard;
}

}  // namespace rateio::plan::advise
