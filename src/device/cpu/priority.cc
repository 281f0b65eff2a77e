#include "device/cpu/priority.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "base/log.h"

namespace rateio::device {
namespace {

constexpr int kNicest = 19;
// Each unit of niceness takes a fifth off a thread's weight.
constexpr int kNicenessPerStep = 10;

}  // namespace

void make_this_thread_idle() {
  const sched_param parameters{};
  if (sched_setscheduler(0, SCHED_IDLE, &parameters) == 0) return;
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    log::warning("this system refuses SCHED_IDLE ({}), so lower classes will make way more slowly",
                 std::strerror(errno));
  }
  setpriority(PRIO_PROCESS, 0, kNicest);
}

void lower_priority(pid_t thread, uint32_t steps) {
  // On Linux niceness belongs to a thread, and the main thread's is what the operator chose.
  const int normal = getpriority(PRIO_PROCESS, getpid());
  setpriority(PRIO_PROCESS, thread,
              std::min(kNicest, normal + kNicenessPerStep * static_cast<int>(steps)));
}

}  // namespace rateio::device
