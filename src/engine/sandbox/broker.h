// Landlock's rules are fixed when a worker starts, but which files it may read is known only with
// each load. So the kernel asks the server about each file that the worker opens for reading.
#pragma once

#include <sys/types.h>

#include <span>

#include "engine/sandbox/descriptor.h"

namespace rateio::engine::sandbox {

// Answers the question that is waiting on `listener`. A path that leads to one of the `granted`
// files opens it, read-only; any other is left to Landlock. Priorities may be changed only for the
// threads of `worker`.
void answer_question(int listener, pid_t worker, std::span<const int> granted);

// In a worker: whether its questions are answered by someone who can read them.
bool broker_answers();

}  // namespace rateio::engine::sandbox
