#pragma once

#include <sys/eventfd.h>

#include <mutex>

#include "engine/catalog.h"
#include "engine/upstream/forward.h"
#include "pool/gateway/gateway.h"

namespace rateio::engine::upstream {

struct Submitted {
  RequestId request{};
  Forward forward;
};

struct Abandoned {
  RequestId request{};
};

// A stream's client has read most of what was waiting for it.
struct CaughtUp {
  RequestId request{};
};

struct Resolved {
  pool::gateway::SiteId site{};
  Result<std::vector<net::Peer>> peers;
};

struct Reconfigured {
  std::shared_ptr<const Catalog> catalog;
};

using Letter = std::variant<Submitted, Abandoned, CaughtUp, Resolved, Reconfigured, pool::Draining>;

// How other threads reach the forwarder's. Those that may outlive it share this.
class Mailbox {
 public:
  int alarm() const { return alarm_.number(); }
  void ring() const { eventfd_write(alarm(), 1); }

  void post(Letter letter) {
    std::unique_lock lock(mutex_);
    const bool was_empty = letters_.empty();
    letters_.push_back(std::move(letter));
    lock.unlock();
    if (was_empty) ring();
  }

  std::vector<Letter> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(letters_, {});
  }

 private:
  const net::Descriptor alarm_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  std::vector<Letter> letters_;
};

}  // namespace rateio::engine::upstream
