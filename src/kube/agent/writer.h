// All that the agent writes to the API. No call waits for its answer.
#pragma once

#include <atomic>

#include "kube/agent/pod.h"
#include "kube/client/client.h"

namespace rateio::kube::agent {

// Safe from any thread. The client must outlive it, and calls under way may outlast it.
class Writer {
 public:
  static constexpr uint32_t kMostEventsAMinute = 60;

  // `patched` is called on the client's thread.
  Writer(Client& client, std::string node, std::function<void()> patched);

  // Dropped while another is under way.
  void patch_node(Json patch);

  // Both are also logged.
  void warn_of_node(std::string_view reason, const std::string& message);
  void warn_of_pod(const LocalPod& pod, std::string_view reason, const std::string& message);

  // Through the Eviction API, with an event that says why, or why not.
  void evict(const LocalPod& pod, const std::string& why);
  uint64_t evictions() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace rateio::kube::agent
