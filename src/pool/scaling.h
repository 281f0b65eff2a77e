// How full a replica is, as one figure that an autoscaler can average. docs/metrics.md explains it.
#pragma once

#include <span>
#include <vector>

#include "base/units.h"

namespace rateio::pool {

inline constexpr Duration kScalingWindow = std::chrono::seconds(30);
// So that one replica in trouble cannot multiply the pool by more.
inline constexpr double kHighestScalingLoad = 4;

// What online work asked of a replica over some time. Lower classes are meant to fill what is left,
// and a quota's refusals are meant to happen, so neither is in it.
struct Strain {
  struct Device {
    // Of the whole device, whatever its lanes.
    double busy_seconds = 0;
    // The part in use of its fullest KV cache, times how long.
    double cache_seconds = 0;
  };

  Duration span{};
  std::vector<Device> devices;
  uint64_t answered = 0;
  // Shed, timed out or met by a full queue.
  uint64_t turned_away = 0;
  // Of both kinds, those with an SLO, and the sum of slo_spent() over them.
  uint64_t with_slo = 0;
  double slos_spent = 0;
  // While any request waited for a model to be loaded again.
  Duration reloading{};
};

// The part of an SLO that went on waiting in a queue, from 0 to 1.
double slo_spent(Duration waited, Duration slo);

// A run of a language model takes about as long for one token as for a full batch, so a single
// chat keeps a card busy. This is the part of its time that more requests could not have shared.
double fill_of_feeds(uint64_t tokens, uint32_t max_batch);

// In replicas: 1 is all that this one can do, and twice the work gives about twice the figure.
// `recent` covers at most kScalingWindow, and what it lacks of that counts as idle.
double scaling_load(std::span<const Strain> recent);

}  // namespace rateio::pool
