#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "load/search.h"
#include "plan/serving/pool_simulation.h"

namespace rateio::plan::serving {
namespace {

// An overload shows only once its queue has outgrown the SLO, so a trial lasts for many of those,
// and for a whole trace, unless that takes this many times the requests that were asked for.
constexpr double kSlosInATrial = 20;
constexpr double kLongestStretch = 10;
// As a part of what the devices could do at most.
constexpr double kTrickle = 1.0 / 1024;

// The scale at which the lanes are full, though every batch is of the best size within its SLO.
double ceiling_of(const Deployment& deployment, std::span<const load::Arrivals> arrivals) {
  double all_lanes = 0;
  for (const Deployment::Device& device : deployment.devices) all_lanes += device.lanes;
  double ceiling = HUGE_VAL;
  double all_needed = 0;
  for (size_t i = 0; i < arrivals.size(); ++i) {
    const Deployment::Model& model = deployment.models[i];
    const double capacity = model.timing.curve.capacity(model.slo);
    if (capacity == 0) return 0;
    double lanes = model.devices.empty() ? all_lanes : 0;
    for (const uint32_t device : model.devices) lanes += deployment.devices.at(device).lanes;
    const double needed = arrivals[i].mean_rate() / capacity;
    ceiling = std::min(ceiling, lanes / needed);
    all_needed += needed;
  }
  return std::min(ceiling, all_lanes / all_needed);
}

bool keeps_slos(const Deployment& deployment, std::span<const load::Arrivals> arrivals,
                const RateSearch& search, double scale) {
  double rate = 0;
  double wanted = 0;
  for (size_t i = 0; i < arrivals.size(); ++i) {
    const double own = scale * arrivals[i].mean_rate();
    rate += own;
    wanted = std::max(wanted, kSlosInATrial * to_seconds(deployment.models[i].slo));
    if (const auto& trace = arrivals[i].trace) {
      wanted = std::max(wanted, static_cast<double>(trace->size()) / own);
    }
  }
  const double least = static_cast<double>(search.requests) / rate;
  const double seconds = std::clamp(wanted, least, kLongestStretch * least);
  const Duration duration =
      scaled(std::chrono::seconds(1), std::min(seconds, to_seconds(kLongestDuration)));
  std::vector<Requests> requests;
  for (load::Arrivals own : arrivals) {
    own.first_rate *= scale;
    own.last_rate *= scale;
    requests.push_back(
        draw_requests(own, duration / 10, duration, search.seed, std::to_string(requests.size())));
  }
  return std::ranges::all_of(
      simulate_pool(deployment, requests, search.seed).models,
      [&](const Served::Model& model) { return model.attainment() >= search.attainment; });
}

}  // namespace

double highest_scale(const Deployment& deployment, std::span<const load::Arrivals> arrivals,
                     const RateSearch& search) {
  RATEIO_CHECK(!arrivals.empty() && arrivals.size() == deployment.models.size());
  const double ceiling = ceiling_of(deployment, arrivals);
  if (ceiling == 0) return 0;
  double highest = 0;
  load::Search parts(kTrickle, 1, search.precision);
  while (const std::optional<double> part = parts.next()) {
    const bool is_kept = keeps_slos(deployment, arrivals, search, *part * ceiling);
    if (is_kept) highest = *part * ceiling;
    parts.record(is_kept);
  }
  return highest;
}

}  // namespace rateio::plan::serving
