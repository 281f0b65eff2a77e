#include "api/admin/http_handler.h"

#include "api/admin/rollouts.h"
#include "api/caller.h"
#include "api/status.h"
#include "wire/json_response.h"

namespace rateio::api::admin {
namespace {

net::HttpResponse encode_changes(const Result<std::vector<std::string>>& changes) {
  if (!changes) return error_response(changes.error());
  std::string json = R"({"changes":[)";
  for (const std::string& change : *changes) {
    if (json.back() != '[') json += ',';
    wire::append_json_string(json, change);
  }
  return json_response(json + "]}");
}

}  // namespace

void HttpHandler::handle(net::HttpRequest request,
                         const std::shared_ptr<net::HttpExchange>& exchange) {
  const Result<std::string> actor = authenticate_admin(engine_, request);
  const std::vector<std::string> path = request.path();
  if (!actor) {
    exchange->respond(error_response(actor.error()));
  } else if (path.size() >= 2 && path[1] == "rollouts") {
    serve_rollouts(rollouts_, *actor, request, exchange);
  } else if (path.size() != 2 || path[1] != "reload") {
    exchange->respond(error_response(404, "under /admin there are reload and rollouts"));
  } else if (request.method != "POST") {
    exchange->respond(refuse_method("POST", "this route takes POST"));
  } else {
    reload_(*actor, [exchange](Result<std::vector<std::string>> changes) {
      exchange->respond_later([changes = std::move(changes)] { return encode_changes(changes); });
    });
  }
}

std::optional<net::HttpProblem> HttpHandler::screen(const net::HttpRequest& head) {
  const Result<std::string> actor = authenticate_admin(engine_, head);
  if (actor) return std::nullopt;
  return net::HttpProblem{401, actor.error().message};
}

net::HttpResponse HttpHandler::explain(const net::HttpProblem& problem) {
  return error_response(problem.status, problem.message);
}

}  // namespace rateio::api::admin
