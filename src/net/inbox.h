// Private to the server: it brings in Asio, which is slow to compile.
#pragma once

#include <sys/eventfd.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <functional>
#include <mutex>
#include <vector>

#include "base/check.h"

namespace rateio::net {

// Hands work to an event loop from other threads. asio::post wakes the loop while it still holds
// the loop's lock, so on a shared core the loop runs only to block, at two more thread switches.
class Inbox {
 public:
  explicit Inbox(boost::asio::io_context& context)
      : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), signal_(context) {
    RATEIO_CHECK(descriptor_ >= 0);
    signal_.assign(descriptor_);
    listen();
  }

  // From any thread.
  void post(std::move_only_function<void()> work) {
    std::unique_lock lock(mutex_);
    const bool was_empty = waiting_.empty();
    waiting_.push_back(std::move(work));
    lock.unlock();
    if (was_empty) eventfd_write(descriptor_, 1);
  }

  // From the loop's thread. The loop can then run out of work, and what is posted later never runs.
  void stop() {
    stopped_ = true;
    signal_.cancel();
  }

 private:
  void listen() {
    signal_.async_read_some(boost::asio::buffer(&count_, sizeof(count_)),
                            [this](boost::system::error_code, size_t) {
                              {
                                const std::scoped_lock lock(mutex_);
                                waiting_.swap(running_);
                              }
                              for (auto& work : running_) work();
                              running_.clear();
                              if (!stopped_) listen();
                            });
  }

  const int descriptor_;
  std::mutex mutex_;
  std::vector<std::move_only_function<void()>> waiting_;  // Guarded by `mutex_`.

  // Owned by the loop's thread.
  boost::asio::posix::basic_stream_descriptor<boost::asio::io_context::executor_type> signal_;
  std::vector<std::move_only_function<void()>> running_;
  eventfd_t count_ = 0;
  bool stopped_ = false;
};

}  // namespace rateio::net
