#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace rateio::engine {

// A thread that handles messages in order. When destroyed it finishes the one in hand and drops the
// rest.
template <typename Message>
class MailboxThread {
 public:
  // Both run on the new thread.
  MailboxThread(std::function<void()> prepare, std::function<void(Message)> handle)
      : thread_([this, prepare = std::move(prepare), handle = std::move(handle)] {
          prepare();
          while (std::optional<Message> message = receive()) handle(std::move(*message));
        }) {}

  ~MailboxThread() { close(); }

  // From any thread, its own included. After close(), the message is dropped.
  void send(Message message) {
    {
      const std::scoped_lock lock(mutex_);
      messages_.push_back(std::move(message));
    }
    arrived_.notify_one();
  }

  // Returns once the thread has ended.
  void close() {
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    arrived_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

 private:
  std::optional<Message> receive() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return closed_ || !messages_.empty(); });
    if (closed_) return std::nullopt;
    Message message = std::move(messages_.front());
    messages_.pop_front();
    return message;
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Message> messages_;
  bool closed_ = false;
  std::thread thread_;
};

}  // namespace rateio::engine
