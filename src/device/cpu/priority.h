// How a thread makes way for others on its core. None of it needs privileges, or can be undone.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace rateio::device {

// From now on the kernel pauses the calling thread whenever a normal one wants its core.
void make_this_thread_idle();

// Leaves a thread of this process about a tenth of a contended core for each of `steps`.
void lower_priority(pid_t thread, uint32_t steps);

}  // namespace rateio::device
