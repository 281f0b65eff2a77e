// What all of a client's threads share about its server. Safe from any of them.
#pragma once

#include <mutex>

#include "kube/client/credentials.h"
#include "kube/client/pacing.h"

namespace rateio::kube {

class Endpoint {
 public:
  Endpoint(Access access, const ClientOptions& options);

  const Access& access() const { return access_; }
  const std::string& user_agent() const { return user_agent_; }
  Credentials& credentials() { return credentials_; }

  // Takes a turn under the rate limit if there is one now, and otherwise says when to ask again.
  std::optional<Time> try_turn(Time time);
  // Takes one ahead of those who ask, and says when it is.
  Time book_turn(Time time);

  // Logs what the server warns of, such as an API that will be removed.
  void note_warning(const std::string& text);
  uint32_t draw_seed();

 private:
  const Access access_;
  const std::string user_agent_;
  Credentials credentials_;
  std::mutex mutex_;
  TokenBucket bucket_;
  Hush warnings_;
  std::mt19937 seeds_{std::random_device()()};
};

}  // namespace rateio::kube
