#pragma once

#include "api/kserve/health.h"
#include "api/kserve/repository.h"

namespace rateio::api::kserve {

// The header grpc-timeout: up to eight digits and a unit.
Result<Duration> parse_timeout(std::string_view text);

// The gRPC port: KServe v2, health and reflection.
class GrpcHandler final : public EngineHandler {
 public:
  GrpcHandler(engine::Engine& engine, Repository& repository)
      : EngineHandler(engine), repository_(repository) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  // Protobuf is quicker to read than JSON, and raw tensors are not read at all.
  size_t work_in(const net::HttpRequest& request) override { return request.body.size() / 4; }
  net::HttpResponse explain(const net::HttpProblem& problem) override;
  std::optional<net::HttpProblem> screen(const net::HttpRequest& head) override;
  bool takes_many(std::string_view target) override;
  void tick(bool is_draining) override { health_.update(engine().is_ready(), is_draining); }

 private:
  Result<> serve(const net::HttpRequest& request,
                 const std::shared_ptr<net::HttpExchange>& exchange);

  Repository& repository_;
  Health health_;
};

}  // namespace rateio::api::kserve
