#include "plan/advise/turns.h"

#include <algorithm>

namespace rateio::plan::advise {

std::optional<size_t> Turns::rival_of(size_t workload) const {
  const Load load = load_of(census_.workloads[workload]);
  if (std::ranges::max(load.milli) > kWholeCard) return workload;
  std::optional<size_t> rival;
  uint32_t worst = kWholeCard;
  for (const uint32_t model : census_.workloads[workload].models) {
    const auto found = steps_.find(model);
    if (found == steps_.end()) continue;
    for (size_t i = 0; i < load.milli.size(); ++i) {
      const Step& step = found->second[load.first + i];
      if (load.milli[i] == 0 || step.load + load.milli[i] <= worst) continue;
      worst = step.load + load.milli[i];
      rival = step.heaviest;
    }
  }
  return rival;
}

void Turns::add(size_t workload) {
  const Load load = load_of(census_.workloads[workload]);
  // Any of its pods may go to any of its models.
  for (const uint32_t model : census_.workloads[workload].models) {
    std::vector<Step>& steps = steps_.try_emplace(model, history_.steps).first->second;
    for (size_t i = 0; i < load.milli.size(); ++i) {
      Step& step = steps[load.first + i];
      step.load += load.milli[i];
      if (load.milli[i] <= step.most) continue;
      step.most = load.milli[i];
      step.heaviest = workload;
    }
  }
}

Turns::Load Turns::load_of(const Workload& workload) const {
  Load load{.first = workload.end};
  for (const uint32_t index : workload.tracks) {
    load.first = std::min(load.first, history_.tracks[index].first);
  }
  load.milli.resize(workload.end - load.first);
  for (const uint32_t index : workload.tracks) {
    const Track& track = history_.tracks[index];
    const double scale = compute_scale(census_, track);
    for (size_t i = 0; i < track.samples.size(); ++i) {
      const Sample sample = track.samples[i];
      if (!sample.has_compute() || sample.compute_peak < kIdleBelow) continue;
      load.milli[track.first - load.first + i] +=
          static_cast<uint32_t>(scale * sample.compute_peak);
    }
  }
  return load;
}

}  // namespace rateio::plan::advise
