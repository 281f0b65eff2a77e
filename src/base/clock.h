// The real clocks. Code that decides is handed the time instead, and never includes this.
#pragma once

#include <ctime>

#include "base/units.h"

namespace rateio {

inline Time now() { return std::chrono::steady_clock::now(); }

// How long the calling thread has been on a core.
inline Duration thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace rateio
