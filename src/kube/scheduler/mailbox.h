// Work that other threads leave for one thread.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <vector>

#include "base/units.h"

namespace rateio::kube {

class Mailbox {
 public:
  using Letter = std::move_only_function<void()>;

  void post(Letter letter) {
    {
      const std::scoped_lock lock(mutex_);
      letters_.push_back(std::move(letter));
    }
    arrived_.notify_one();
  }

  // Waits until there is any, or for `most`, or until a stop. Then runs all that there are.
  void open(const std::stop_token& stop, Duration most) {
    std::unique_lock lock(mutex_);
    arrived_.wait_for(lock, stop, most, [&] { return !letters_.empty(); });
    std::vector<Letter> letters = std::exchange(letters_, {});
    lock.unlock();
    for (Letter& letter : letters) letter();
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::vector<Letter> letters_;
};

}  // namespace rateio::kube
