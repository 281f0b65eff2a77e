#include "pool/scaling.h"

#include <algorithm>

namespace rateio::pool {
namespace {

// Where waits take whole SLOs, device time counts three times. Much more, and the figure would
// fall so steeply with each new replica that an autoscaler would swing.
constexpr double kWeightOfDelay = 2;

Strain sum_of_strains(std::span<const Strain> recent) {
  Strain all;
  for (const Strain& strain : recent) {
    all.span += strain.span;
    all.devices.resize(std::max(all.devices.size(), strain.devices.size()));
    for (size_t id = 0; id < strain.devices.size(); ++id) {
      all.devices[id].busy_seconds += strain.devices[id].busy_seconds;
      all.devices[id].cache_seconds += strain.devices[id].cache_seconds;
    }
    all.answered += strain.answered;
    all.turned_away += strain.turned_away;
    all.with_slo += strain.with_slo;
    all.slos_spent += strain.slos_spent;
    all.reloading += strain.reloading;
  }
  return all;
}

}  // namespace

double slo_spent(Duration waited, Duration slo) {
  return std::clamp(to_seconds(waited) / to_seconds(slo), 0.0, 1.0);
}

double fill_of_feeds(uint64_t tokens, uint32_t max_batch) {
  return std::min(1.0, static_cast<double>(tokens) / std::max(max_batch, 1U));
}

double scaling_load(std::span<const Strain> recent) {
  const Strain all = sum_of_strains(recent);
  // Weights are left out: every replica holds the same, so another would relieve none.
  double seconds = to_seconds(all.reloading);
  for (const Strain::Device& device : all.devices) {
    seconds = std::max({seconds, device.busy_seconds, device.cache_seconds});
  }
  const double used = std::min(1.0, seconds / to_seconds(std::max(all.span, kScalingWindow)));
  // Use stops at 1, and these two tell how far beyond it demand lies. They only multiply it, since
  // another replica does nothing for requests that are late on an idle one.
  const double unmet = static_cast<double>(all.turned_away) /
                       static_cast<double>(std::max<uint64_t>(all.answered, 1));
  const double delay = all.slos_spent / static_cast<double>(std::max<uint64_t>(all.with_slo, 1));
  const double beyond = std::min(kHighestScalingLoad, (1 + unmet) * (1 + kWeightOfDelay * delay));
  return used * beyond;
}

}  // namespace rateio::pool
