#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "engine/job.h"

namespace rateio::engine {

// Keeps a reply's elements in order, though each may be delivered by another thread.
class Outlet {
 public:
  Outlet(TenantId tenant, std::shared_ptr<ReplyStream> stream)
      : tenant_(tenant), stream_(std::move(stream)) {}

  // Under the engine's lock, which is what orders them. It never waits for a delivery.
  void put(Result<Reply> element) {
    const std::scoped_lock lock(waiting_mutex_);
    waiting_.push_back(std::move(element));
  }

  // Returns once all that was put has been delivered.
  void flush(const std::invocable<TenantId, ReplyStream&, Result<Reply>> auto& deliver) {
    const std::scoped_lock turn(delivery_mutex_);
    std::deque<Result<Reply>> taken;
    {
      const std::scoped_lock lock(waiting_mutex_);
      taken.swap(waiting_);
    }
    for (Result<Reply>& element : taken) deliver(tenant_, *stream_, std::move(element));
  }

 private:
  const TenantId tenant_;
  const std::shared_ptr<ReplyStream> stream_;
  std::mutex delivery_mutex_;
  std::mutex waiting_mutex_;
  std::deque<Result<Reply>> waiting_;
};

}  // namespace rateio::engine
