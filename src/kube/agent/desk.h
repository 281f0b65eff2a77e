// Where other threads leave work for the agent's own, which alone touches the cards.
#pragma once

#include <condition_variable>
#include <future>
#include <mutex>

#include "kube/agent/pod.h"
#include "kube/plugin/plugin.h"

namespace rateio::kube::agent {

// Safe from any thread.
class Desk {
 public:
  // A container that is about to start.
  struct Request {
    LocalPod pod;
    std::string container;
    std::promise<Result<Delivery>> answer;
  };

  // Within the 30 s that the kubelet waits, after up to 5 s for reading the pod.
  static constexpr Duration kLongestWait = std::chrono::seconds(20);
  static constexpr size_t kMostRequests = 1024;

  void wake();
  // Returns once it has been woken since the last call, or at `deadline`, or on `stop`.
  void wait(Time deadline, const std::stop_token& stop);

  Result<Delivery> ask(LocalPod pod, std::string container);
  std::vector<Request> take();
  // While it is closed every request fails at once, so that none holds up the plugin's end.
  void set_open(bool is_open);

 private:
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool is_woken_ = false;
  bool is_open_ = false;
  std::vector<Request> requests_;
};

}  // namespace rateio::kube::agent
