#pragma once

#include <algorithm>
#include <vector>

#include "pool/events.h"

namespace rateio::plan::serving {

// A core or a card. Only the last run to start goes on, and the server's own work goes before any.
class SimulatedLane {
 public:
  explicit SimulatedLane(bool is_card) : is_card_(is_card) {}

  // When the run on top ends, unless more is given to the lane before then.
  Time next_end() const { return runs_.empty() ? kNever : work_from_ + runs_.back().left; }

  void start(RunId id, size_t steps, Duration takes, Time now) {
    pass_time(now);
    runs_.push_back({id, steps, now, takes, takes});
  }

  void interrupt(Duration takes, Time now) {
    pass_time(now);
    work_from_ += takes;
  }

  // Requires that it is next_end().
  pool::RunFinished finish(Time now) {
    pass_time(now);
    const Run run = runs_.back();
    runs_.pop_back();
    pool::RunFinished finished{.run = run.id,
                               .device_time = is_card_ ? now - run.started : run.takes};
    finished.results.resize(run.steps);
    return finished;
  }

  bool is_idle() const { return runs_.empty(); }

  // From the beginning until `now`.
  Duration busy(Time now) const {
    return busy_ + (runs_.empty() ? std::min(now, work_from_) : now) - seen_;
  }

 private:
  struct Run {
    RunId id{};
    size_t steps = 0;
    Time started;
    Duration takes{};
    Duration left{};
  };

  void pass_time(Time now) {
    busy_ = busy(now);
    seen_ = now;
    if (now <= work_from_) return;
    if (!runs_.empty()) runs_.back().left -= now - work_from_;
    work_from_ = now;
  }

  bool is_card_;
  std::vector<Run> runs_;
  // `busy_` counts until `seen_`. The server's own work then lasts until `work_from_`.
  Duration busy_{};
  Time seen_;
  Time work_from_;
};

}  // namespace rateio::plan::serving
