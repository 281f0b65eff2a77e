#include "plan/sharing/traffic.h"

namespace rateio::plan::sharing {

load::Arrivals::Pattern pattern_of(double burstiness) {
  using Pattern = load::Arrivals::Pattern;
  if (burstiness < 0.01) return Pattern::kConstant;
  return burstiness == 1 ? Pattern::kPoisson : Pattern::kBursty;
}

Traffic::Traffic(const Workload& workload, double burstiness, size_t count, uint64_t seed)
    : is_recorded_(workload.trace != nullptr) {
  // Models with one trace burst together, which is the worse case.
  if (workload.trace) {
    for (const Duration time : *workload.trace) times_.push_back(to_seconds(time));
    lap_ = to_seconds(load::period(*workload.trace));
  } else {
    const double spread = workload.burstiness.value_or(burstiness);
    load::Schedule schedule(
        {.pattern = pattern_of(spread), .first_rate = 1, .last_rate = 1, .burstiness = spread},
        Duration(0), kLongestDuration, load::make_random(seed, workload.model, "arrivals"));
    const Duration first = *schedule.next();
    for (; times_.size() < count; lap_ = to_seconds(*schedule.next() - first)) {
      times_.push_back(lap_);
    }
  }
  const double stretch = static_cast<double>(times_.size()) / workload.rate / lap_;
  for (double& time : times_) time *= stretch;
  lap_ *= stretch;
}

}  // namespace rateio::plan::sharing
