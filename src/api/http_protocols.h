#pragma once

#include "api/kserve/http_handler.h"
#include "api/openai/http_handler.h"

namespace rateio::api {

// The HTTP port: OpenAI's API under /v1, the admin API under /admin, the dashboard under /ui, and
// KServe's API everywhere else.
class HttpProtocols final : public EngineHandler {
 public:
  HttpProtocols(engine::Engine& engine, net::HttpHandler& admin, net::HttpHandler& dashboard,
                net::HttpHandler& repository)
      : EngineHandler(engine),
        kserve_(engine),
        openai_(engine),
        admin_(admin),
        dashboard_(dashboard),
        repository_(repository) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override {
    net::HttpHandler& handler = handler_of(request.target);
    handler.handle(std::move(request), exchange);
  }

  std::optional<net::HttpProblem> screen(const net::HttpRequest& head) override {
    return handler_of(head.target).screen(head);
  }

  size_t work_in(const net::HttpRequest& request) override {
    return handler_of(request.target).work_in(request);
  }

  net::HttpResponse explain(const net::HttpProblem& problem) override {
    return handler_of(problem.target).explain(problem);
  }

 private:
  static bool is_under(std::string_view target, std::string_view root) {
    return target.starts_with(root) && (target.size() == root.size() ||
                                        target[root.size()] == '/' || target[root.size()] == '?');
  }

  net::HttpHandler& handler_of(std::string_view target) {
    if (is_under(target, "/v1")) return openai_;
    if (is_under(target, "/admin")) return admin_;
    if (is_under(target, "/ui")) return dashboard_;
    if (is_under(target, "/v2/repository")) return repository_;
    return kserve_;
  }

  kserve::HttpHandler kserve_;
  openai::HttpHandler openai_;
  net::HttpHandler& admin_;
  net::HttpHandler& dashboard_;
  net::HttpHandler& repository_;
};

}  // namespace rateio::api
