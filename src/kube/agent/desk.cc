#include "kube/agent/desk.h"

namespace rateio::kube::agent {

void Desk::wake() {
  const std::scoped_lock lock(mutex_);
  is_woken_ = true;
  woken_.notify_one();
}

void Desk::wait(Time deadline, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  woken_.wait_until(lock, stop, deadline, [&] { return is_woken_; });
  is_woken_ = false;
}

Result<Delivery> Desk::ask(LocalPod pod, std::string container) {
  std::unique_lock lock(mutex_);
  if (!is_open_) return fail(Code::kUnavailable, "the agent is stopping");
  if (requests_.size() == kMostRequests) {
    return fail(Code::kOverloaded, "{} containers already wait for the agent", kMostRequests);
  }
  auto answer = requests_.emplace_back(std::move(pod), std::move(container)).answer.get_future();
  lock.unlock();
  wake();
  if (answer.wait_for(kLongestWait) == std::future_status::ready) return answer.get();
  return fail(Code::kTimeout, "its cards were not ready in {}", to_string(kLongestWait));
}

std::vector<Desk::Request> Desk::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void Desk::set_open(bool is_open) {
  const std::scoped_lock lock(mutex_);
  is_open_ = is_open;
  if (is_open) return;
  for (Request& request : std::exchange(requests_, {})) {
    request.answer.set_value(fail(Code::kUnavailable, "the agent is stopping"));
  }
}

}  // namespace rateio::kube::agent
