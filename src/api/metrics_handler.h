#pragma once

#include "net/http_server.h"
#include "telemetry/metrics.h"

namespace rateio::api {

// Serves /metrics to Prometheus.
class MetricsHandler final : public net::HttpHandler {
 public:
  explicit MetricsHandler(const telemetry::Metrics& metrics) : metrics_(metrics) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  const telemetry::Metrics& metrics_;
};

}  // namespace rateio::api
