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

// With no key asked for, anyone would pass for the anonymous tenant and use up what is that
// tenant's.
net::Party MetricsHandler::identify(const net::HttpRequest& head) {
  const net::Party party = party_of(*engine_.catalog(), head);
  return party == net::Party::kOperator ? party : net::Party::kStranger;
}

net::HttpResponse MetricsHandler::explain(const net::HttpProblem& problem) {
  return error_response(problem.status, problem.message);
}

}  // namespace rateio::api
