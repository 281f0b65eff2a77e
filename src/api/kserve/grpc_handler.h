#pragma once

#include "engine/engine.h"
#include "net/http_server.h"

namespace rateio::api::kserve {

// KServe v2 over gRPC.
class GrpcHandler final : public net::HttpHandler {
 public:
  explicit GrpcHandler(engine::Engine& engine) : engine_(engine) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  void after_burst() override { engine_.dispatch(); }
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  engine::Engine& engine_;
};

}  // namespace rateio::api::kserve
