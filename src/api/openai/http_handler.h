#pragma once

#include "api/engine_handler.h"

namespace rateio::api::openai {

// OpenAI's API, for the targets under /v1.
class HttpHandler final : public EngineHandler {
 public:
  explicit HttpHandler(engine::Engine& engine);

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  // Seconds since 1970. It stands for when each model was created.
  const int64_t started_;
};

}  // namespace rateio::api::openai
