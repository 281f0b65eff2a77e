#include "backend/llama/team.h"

#include <sys/resource.h>
#include <unistd.h>

#include "backend/llama/calls.h"
#include "base/clock.h"
#include "device/cpu/cores.h"
#include "device/cpu/priority.h"

namespace rateio::backend::llama {
namespace {

// Of a seat: how many threads its team has had.
thread_local size_t formed = 1;
// Of a member.
thread_local std::optional<int> pinned_to;
thread_local Duration joined_at;

bool is_idle() { return sched_getscheduler(0) == SCHED_IDLE; }

// With no OpenMP, libllama starts threads for each step, and they may run where the caller may.
void spread_over(Team::Cores cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const std::optional<int> core : cores) {
    if (!core || *core >= CPU_SETSIZE) return;
    CPU_SET(*core, &set);
  }
  sched_setaffinity(0, sizeof(set), &set);
}

}  // namespace

Team::Team(Cores cores) : cores_(cores), is_idle_(is_idle()), began_(thread_cpu_time()) {
  // A seat that is being overtaken would pass its niceness on to new threads, which outlive it.
  if (cores_.size() > formed &&
      getpriority(PRIO_PROCESS, 0) > getpriority(PRIO_PROCESS, getpid())) {
    cores_ = cores_.first(formed);
  }
  formed = std::max(formed, cores_.size());
  if (calls().limit_own_blas_threads != nullptr) calls().limit_own_blas_threads(size());
  if (size() == 1) return;
  if (calls().run_in_team == nullptr) {
    spread_over(cores_);
    return;
  }
  calls().run_in_team([](void* team) { static_cast<Team*>(team)->join(); }, this, size(), 0);
}

void Team::join() {
  const int place = calls().place_in_team();
  if (place == 0) return;
  // It may have been left over by a seat of another class.
  if (is_idle_ && !is_idle()) device::make_this_thread_idle();
  if (const std::optional<int> core = cores_[place]; core && core != pinned_to) {
    device::pin_this_thread(*core);
    pinned_to = core;
  }
  joined_at = thread_cpu_time();
}

Duration Team::disband() {
  if (size() == 1) return {};
  if (calls().run_in_team == nullptr) {
    spread_over(cores_.first(1));
    return (thread_cpu_time() - began_) * (size() - 1);
  }
  const auto leave = [](void* team) {
    if (calls().place_in_team() == 0) return;
    static_cast<Team*>(team)->spent_ += (thread_cpu_time() - joined_at).count();
  };
  calls().run_in_team(leave, this, size(), 0);
  return Duration(spent_);
}

}  // namespace rateio::backend::llama
