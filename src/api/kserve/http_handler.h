#pragma once

#include "api/engine_handler.h"

namespace rateio::api::kserve {

// KServe v2 over HTTP.
class HttpHandler final : public EngineHandler {
 public:
  using EngineHandler::EngineHandler;

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  size_t work_in(const net::HttpRequest& request) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;
};

}  // namespace rateio::api::kserve
