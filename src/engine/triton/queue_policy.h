#pragma once

#include "engine/job.h"

namespace rateio::engine {

// Sets the job's `priority`, `timeout` and `queue` from the model's settings and from what its
// client asked for. A priority of 0 asks for none.
void set_queue_terms(Job& job, const config::Model& model, uint64_t priority,
                     std::optional<Duration> timeout);

}  // namespace rateio::engine
