#include <fmt/format.h>

#include <algorithm>

#include "config/models.h"
#include "config/triton/fields.h"

namespace rateio::config {
namespace {

QueuePolicy read_policy(uint64_t level, const inference::DynamicBatching::Queue& queue) {
  QueuePolicy policy{.level = level,
                     .most_waiting = std::min(queue.max_queue_size(), kLongestQueue),
                     .delays = queue.timeout_action() == inference::DynamicBatching::Queue::DELAY,
                     .may_override = queue.allow_timeout_override()};
  constexpr uint64_t kLongest = kLongestDuration / std::chrono::microseconds(1);
  if (const uint64_t microseconds = queue.default_timeout_microseconds(); microseconds > 0) {
    policy.timeout = std::chrono::microseconds(std::min(microseconds, kLongest));
  }
  return policy;
}

}  // namespace

Result<> read_triton_queues(const TritonReading& reading) {
  const auto& [message, top, folder, file, options] = reading;
  const inference::DynamicBatching& batching = message.dynamic_batching();
  const auto refuse = [&](std::string_view why) {
    return reading.top.refuse("dynamic_batching", why);
  };
  const uint64_t levels = batching.priority_levels();
  const auto outside = [&](uint64_t level) { return levels > 0 && (level < 1 || level > levels); };
  if (outside(batching.default_priority_level())) {
    return refuse(
        fmt::format("default_priority_level must be from 1 to {}, its priority_levels", levels));
  }
  std::vector<QueuePolicy> queues{read_policy(0, batching.default_queue_policy())};
  for (const auto& [level, queue] : batching.priority_queue_policy()) {
    if (outside(level)) {
      return refuse(fmt::format("priority_queue_policy has the level {}; each must be from 1 to {}",
                                level, levels));
    }
    queues.push_back(read_policy(level, queue));
  }
  if (batching.preserve_ordering() && levels > 1) {
    return refuse("preserve_ordering allows only one of priority_levels");
  }
  const auto delays = [](const QueuePolicy& policy) { return policy.delays && policy.timeout; };
  if (batching.preserve_ordering() && std::ranges::any_of(queues, delays)) {
    return refuse("preserve_ordering rules out a timeout_action of DELAY");
  }

  options.priority_levels = levels;
  const uint32_t longest = std::ranges::max(queues, {}, &QueuePolicy::most_waiting).most_waiting;
  if (levels > 0) {
    file.default_priority =
        static_cast<uint32_t>(std::min<uint64_t>(batching.default_priority_level(), UINT32_MAX));
    file.max_queue = std::max(file.max_queue, longest);
  } else {
    if (queues.size() > 1) {
      reading.ignore("dynamic_batching.priority_queue_policy", "there are no priority_levels");
    }
    queues.resize(1);
    if (const uint32_t size = std::exchange(queues[0].most_waiting, 0)) file.max_queue = size;
  }
  if (message.has_dynamic_batching()) options.queues = std::move(queues);
  return {};
}

}  // namespace rateio::config
