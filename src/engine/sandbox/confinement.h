// How a worker gives up all that it does not need. None of it can be undone.
#pragma once

#include <functional>

#include "base/error.h"
#include "engine/sandbox/descriptor.h"
#include "engine/sandbox/launch.h"
#include "engine/sandbox/terms.h"

namespace rateio::engine::sandbox {

// Gives the descriptor on which the process's questions arrive to whoever runs its Broker.
using HandOver = std::function<Result<>(int listener)>;

// 0 where the kernel has none.
uint32_t landlock_version();

// Confines this process as far as the kernel allows. Fails if it has more than one thread, or if
// the kernel offers something and then refuses it.
Result<Confinement> confine(const Terms& terms, const HandOver& hand_over);

// The part of that which refuses system calls. With `brokered`, some are put to a Broker, and the
// result is its listener.
Result<Descriptor> install_filter(const Terms& terms, bool brokered);

// Both for a process that will run an interpreter. Fails unless the kernel gives all of it.
Result<> confine(const Launch& launch);
Result<> install_interpreter_filter();

}  // namespace rateio::engine::sandbox
