#include "api/dashboard/http_handler.h"

namespace rateio::api::dashboard {

// PLACEHOLDER
struct HttpHandler::State {};
HttpHandler::HttpHandler(engine::Engine&, const engine::Accountant&, const engine::Rollouts&) {}
HttpHandler::~HttpHandler() = default;
void HttpHandler::handle(net::HttpRequest, const std::shared_ptr<net::HttpExchange>& exchange) {
  exchange->respond({.status = 404});
}
std::optional<net::HttpProblem> HttpHandler::screen(const net::HttpRequest&) {
  return net::HttpProblem{};
}
net::HttpResponse HttpHandler::explain(const net::HttpProblem&) { return {.status = 400}; }

}  // namespace rateio::api::dashboard
