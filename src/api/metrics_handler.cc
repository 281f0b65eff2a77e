#include "api/metrics_handler.h"

#include "api/caller.h"
#include "api/status.h"

namespace rateio::api {

void MetricsHandler::handle(net::HttpRequest request,
                            const std::shared_ptr<net::HttpExchange>& exchange) {
  if (request.path() != std::vector<std::string>{"metrics"}) {
    exchange->respond(error_response(404, "this port serves only /metrics"));
    return;
  }
  if (const Result<> known = authenticate_scraper(engine_, request); !known) {
    exchange->respond(error_response(known.error()));
    return;
  }
  net::HttpResponse response{.body = {Buffer::adopt(engine_.scrape())}};
  response.add_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  exchange->respond(std::move(response));
}

std::optional<net::HttpProblem> MetricsHandler::screen(const net::HttpRequest& /*head*/) {
  return net::HttpProblem{400, "this port takes no body"};
}

// Where scrapers need no key they are a party of their own. As the anonymous tenant they could use
// up what is that tenant's, and as strangers they would be refused whenever other strangers are.
net::Party MetricsHandler::identify(const net::HttpRequest& head) {
  constexpr auto kScraper = static_cast<net::Party>(UINT32_MAX - 2);
  const std::shared_ptr<const engine::Catalog> catalog = engine_.catalog();
  if (party_of(*catalog, head) == net::Party::kOperator) return net::Party::kOperator;
  return catalog->config().metrics_keys.empty() ? kScraper : net::Party::kStranger;
}

net::HttpResponse MetricsHandler::explain(const net::HttpProblem& problem) {
  return error_response(problem.status, problem.message);
}

}  // namespace rateio::api
