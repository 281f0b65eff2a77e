#pragma once

#include <vector>

#include "base/units.h"

namespace rateio::pool {

// What a flow was expected to take when it arrived, and how far it has come.
struct Itinerary {
  struct Stage {
    // Of its slowest stop on an idle device, and of all its stops as in Waiting::cost.
    Duration time{};
    Duration cost{};
  };

  // The last comes first, so that `stages_after` is an index.
  std::vector<Stage> stages;
  // What follows the furthest stage that has had a step.
  size_t stages_left = SIZE_MAX;
  // The cost that has been counted as demand, and that no step has used yet.
  Duration unspent{};
  // The most that it has been allowed to have waiting.
  Bytes bytes;

  // The last so many stages, together.
  Stage last(size_t count) const {
    Stage sum;
    for (size_t i = 0; i < std::min(count, stages.size()); ++i) {
      sum = {sum.time + stages[i].time, sum.cost + stages[i].cost};
    }
    return sum;
  }
};

}  // namespace rateio::pool
