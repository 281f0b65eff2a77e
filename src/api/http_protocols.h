#pragma once

#include "api/kserve/http_handler.h"
#include "api/openai/http_handler.h"

namespace rateio::api {

// The HTTP port: OpenAI's API under /v1, and KServe's everywhere else.
class HttpProtocols final : public EngineHandler {
 public:
  explicit HttpProtocols(engine::Engine& engine)
      : EngineHandler(engine), kserve_(engine), openai_(engine) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override {
    net::HttpHandler& handler = handler_of(request.target);
    handler.handle(std::move(request), exchange);
  }

  net::HttpResponse explain(const net::HttpProblem& problem) override {
    return handler_of(problem.target).explain(problem);
  }

 private:
  net::HttpHandler& handler_of(std::string_view target) {
    if (target == "/v1" || target.starts_with("/v1/") || target.starts_with("/v1?")) return openai_;
    return kserve_;
  }

  kserve::HttpHandler kserve_;
  openai::HttpHandler openai_;
};

}  // namespace rateio::api
