#pragma once

#include <memory>

#include "engine/engine.h"
#include "net/listener.h"

namespace rateio::api::kserve {

// KServe v2 over gRPC.
class GrpcServer {
 public:
  // Serves at once, at the listener's address. `engine` must outlive the server.
  static Result<std::unique_ptr<GrpcServer>> start(net::Listener listener, engine::Engine& engine);

  // Stops accepting calls, and waits for those in flight.
  ~GrpcServer();

 private:
  struct State;

  explicit GrpcServer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rateio::api::kserve
