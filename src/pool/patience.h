#pragma once

#include <optional>

#include "base/units.h"

namespace rateio::pool {

// Decides whether one model's batch should wait, with a lane idle, for one more step.
class Patience {
 public:
  struct Batch {
    size_t steps = 0;
    // Lane time saved if the next step joins this run rather than having its own.
    Duration saving{};
    Time latest_start;
  };

  void on_arrival(Time now);

  // Until when to wait, or nothing to start now. Ask again after each arrival and at that time.
  std::optional<Time> wait(const Batch& batch, Time now);

  void on_start() { waiting_.reset(); }

 private:
  struct Wait {
    size_t steps = 0;
    Time until;
  };

  std::optional<Time> last_arrival_;
  std::optional<Duration> mean_gap_;
  std::optional<Wait> waiting_;
  // After a wait that nobody joined, this many chances to wait are passed up.
  uint32_t back_off_ = 0;
  uint32_t passes_left_ = 0;
};

}  // namespace rateio::pool
