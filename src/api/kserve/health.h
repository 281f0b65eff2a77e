#pragma once

#include <map>
#include <mutex>

#include "net/http_message.h"

namespace rateio::api::kserve {

// gRPC's standard health service. As in Triton, every service name has the server's status. Safe
// from any thread.
class Health {
 public:
  static constexpr size_t kMostWatchers = 10'000;

  static net::HttpResponse check(bool is_ready);
  // From within the handler.
  void watch(bool is_ready, const std::shared_ptr<net::HttpExchange>& exchange);
  // Tells watchers of a change. Draining ends their calls.
  void update(bool is_ready, bool is_draining);

 private:
  std::mutex mutex_;
  // With what each was last told.
  std::map<std::shared_ptr<net::HttpExchange>, bool> watchers_;
};

}  // namespace rateio::api::kserve
