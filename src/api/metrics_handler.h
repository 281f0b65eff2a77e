#pragma once

#include "engine/engine.h"
#include "net/http_server.h"

namespace rateio::api {

// Serves /metrics to Prometheus.
class MetricsHandler final : public net::HttpHandler {
 public:
  explicit MetricsHandler(engine::Engine& engine) : engine_(engine) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  std::optional<net::HttpProblem> screen(const net::HttpRequest& head) override;
  net::Party identify(const net::HttpRequest& head) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  engine::Engine& engine_;
};

}  // namespace rateio::api
