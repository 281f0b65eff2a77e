#pragma once

#include "engine/rollouts.h"
#include "net/http_server.h"

namespace rateio::api::admin {

// Everything under /admin.
class HttpHandler final : public net::HttpHandler {
 public:
  // Gets the changes, on any thread.
  using Reloaded = std::move_only_function<void(Result<std::vector<std::string>>)>;
  // Must not block.
  using Reload = std::function<void(std::string actor, Reloaded)>;

  HttpHandler(engine::Engine& engine, engine::Rollouts& rollouts, Reload reload)
      : engine_(engine), rollouts_(rollouts), reload_(std::move(reload)) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  std::optional<net::HttpProblem> screen(const net::HttpRequest& head) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  engine::Engine& engine_;
  engine::Rollouts& rollouts_;
  const Reload reload_;
};

}  // namespace rateio::api::admin
