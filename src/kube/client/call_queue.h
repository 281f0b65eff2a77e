// Sends a client's calls in order from a thread of its own, under its rate limit.
#pragma once

#include <deque>
#include <thread>

#include "kube/client/transfer.h"

namespace rateio::kube {

inline constexpr size_t kMostQueuedCalls = 100'000;
inline constexpr size_t kMostCallsInFlight = 64;

class CallQueue {
 public:
  explicit CallQueue(Endpoint& endpoint);

  // As Client::send.
  void add(Call call, std::move_only_function<void(Reply)> done, std::stop_token stop);
  bool is_own_thread() const { return std::this_thread::get_id() == thread_.get_id(); }

 private:
  struct Pending {
    ApiRequest request;
    bool may_retry = true;
    std::move_only_function<void(Reply)> done;
    std::stop_token stop;
    // From its first try on.
    std::optional<Retries> retries;
    std::unique_ptr<ApiTransfer> transfer;
  };
  using Owned = std::unique_ptr<Pending>;

  void run(const std::stop_token& stop);
  void take_arrivals(const std::stop_token& stop);
  // Returns when it may have more to send.
  Time send_what_is_due(const std::stop_token& stop);
  void start(Owned pending, const std::stop_token& stop);
  void conclude(Owned pending, TryOutcome outcome, const std::stop_token& stop);

  Endpoint& endpoint_;
  Connections connections_;

  std::mutex mutex_;
  std::vector<Owned> arrived_;
  std::vector<Owned> refused_;
  // Those that were let in and have had no reply.
  size_t count_ = 0;

  // The rest is the thread's.
  std::deque<Owned> waiting_;
  // By when each is sent again, which is ahead of those that wait for their first try.
  std::multimap<Time, Owned> resting_;
  std::map<void*, Owned> in_flight_;
  Time paused_until_ = Time::min();
  std::jthread thread_;
};

}  // namespace rateio::kube
