// Says which workloads may be time-sliced.
//
// The scheduler knows nothing of when a pod is busy, and may put any time-sliced pods of a model
// together, though never with others. So all of them together must have fitted one card's compute
// at every step. Then so does each set of them that the scheduler might make.
#pragma once

#include <map>

#include "plan/advise/measure.h"

namespace rateio::plan::advise {

class Turns {
 public:
  // Both must outlive it.
  Turns(const History& history, const Census& census) : history_(history), census_(census) {}

  // Workloads go by their places in the census. This gives the one in whose company it would
  // overfill a card, which is itself where its own pods do that.
  std::optional<size_t> rival_of(size_t workload) const;
  void add(size_t workload);

 private:
  struct Step {
    uint32_t load = 0;
    // The largest part of that, and whose it is.
    uint32_t most = 0;
    uint32_t heaviest = 0;
  };

  // The sum of its busy pods' compute, from step `first` on.
  struct Load {
    uint32_t first = 0;
    std::vector<uint32_t> milli;
  };

  Load load_of(const Workload& workload) const;

  const History& history_;
  const Census& census_;
  // By model.
  std::map<uint32_t, std::vector<Step>> steps_;
};

}  // namespace rateio::plan::advise
