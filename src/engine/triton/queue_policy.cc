#include "engine/triton/queue_policy.h"

#include <algorithm>

#include "config/triton/options.h"

namespace rateio::engine {

void set_queue_terms(Job& job, const config::Model& model, uint64_t priority,
                     std::optional<Duration> timeout) {
  const auto shorter = [&](std::optional<Duration> own) {
    return timeout && (!own || timeout < own) ? timeout : own;
  };
  const config::TritonOptions& options = config::options_of(model);
  const bool is_a_level = options.priority_levels == 0 || priority <= options.priority_levels;
  job.priority = priority > 0 && is_a_level ? priority : model.default_priority;
  job.timeout = shorter(model.timeout);
  if (options.queues.empty()) return;

  const auto own = std::ranges::find(options.queues, job.priority, &config::QueuePolicy::level);
  const config::QueuePolicy& policy = own != options.queues.end() ? *own : options.queues.front();
  job.queue.most_of_its_level = policy.most_waiting;
  // A timeout in rateio.yaml stands in for the policy's.
  if (model.timeout || (!policy.timeout && !policy.may_override)) return;
  job.timeout.reset();
  job.queue.longest_wait = policy.may_override ? shorter(policy.timeout) : policy.timeout;
  job.queue.goes_behind = policy.delays;
}

}  // namespace rateio::engine
