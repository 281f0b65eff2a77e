#pragma once

#include <algorithm>
#include <utility>

#include "base/units.h"

namespace rateio::engine::sandbox {

// Holds what a worker says of its runs against the CPU time that the kernel counted for it.
class Meter {
 public:
  // `cpu` is all that the process has used, here and below.
  explicit Meter(Duration cpu) : seen_(cpu) {}

  void observe(Duration cpu) {
    unbilled_ += std::max(cpu, seen_) - seen_;
    seen_ = std::max(cpu, seen_);
  }

  // Up to this much of what was observed is no run's: loading, copying, answering the server. What
  // is not needed now is not saved for later.
  void excuse(Duration time) { excused_ = std::min(unbilled_, excused_ + time); }

  // Used by work that is still open, or else hidden.
  Duration unexplained() const { return unbilled_ - excused_; }

  // What to charge for a run that was open for `span`. Other open work may have used `elsewhere`,
  // and passing the run back and forth `overhead`.
  Duration charge(Duration claimed, Duration span, Duration elsewhere, Duration overhead) {
    const Duration most = std::min(span, unbilled_);
    const Duration least = std::clamp(unexplained() - elsewhere - overhead, {}, most);
    const Duration charged = std::clamp(claimed, least, most);
    unbilled_ -= charged;
    excuse(overhead);
    return charged;
  }

  // Requires that no work is open, so that none can have a claim to what was excused.
  void settle() { unbilled_ -= std::exchange(excused_, {}); }

 private:
  Duration seen_;
  // 0 <= excused_ <= unbilled_
  Duration unbilled_{};
  Duration excused_{};
};

}  // namespace rateio::engine::sandbox
