#pragma once

#include "engine/accountant.h"
#include "engine/rollouts.h"
#include "net/http_server.h"

namespace rateio::api::dashboard {

// Everything under /ui. It observes the engine, so make it before Engine::start(), and destroy it
// after Engine::stop().
class HttpHandler final : public net::HttpHandler {
 public:
  HttpHandler(engine::Engine& engine, const engine::Accountant& accountant,
              const engine::Rollouts& rollouts);
  ~HttpHandler() override;

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  std::optional<net::HttpProblem> screen(const net::HttpRequest& head) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::api::dashboard
