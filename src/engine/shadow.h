// Copies of requests, for a canary that no client waits for.
#pragma once

#include "engine/job.h"

namespace rateio::engine {

// A job of the lowest class whose reply is dropped. It has the original's `ask`, but the caller
// gives it inputs. Absent with no `canary`, or while too many copies are under way. Its step's
// bytes must stay zero: they are limited here, so that they never fill the tenant's queue.
std::optional<Job> shadow_of(const Job& original, std::optional<ModelId> canary);

}  // namespace rateio::engine
