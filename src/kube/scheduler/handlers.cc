#include "kube/scheduler/handlers.h"

#include "kube/objects/responses.h"
#include "kube/scheduler/metrics.h"

namespace rateio::kube {
namespace {

using Exchange = std::shared_ptr<net::HttpExchange>;

constexpr std::string_view kNotLeading = "this replica of Rateio does not lead";
constexpr Duration kMetricsLife = std::chrono::milliseconds(200);

Json filter_result(const FilterAnswer& verdict, const Keys& nodes) {
  if (!verdict.error.empty()) return object({{"Error", verdict.error}});
  if (!verdict.node.empty()) return object({{"NodeNames", array({verdict.node})}});
  Json::Object failed;
  for (const std::string& node : nodes) failed.emplace_back(node, Json{std::string(kNotItsTurn)});
  return object({{"NodeNames", array()}, {"FailedAndUnresolvableNodes", Json{std::move(failed)}}});
}

}  // namespace

void ExtenderHandler::handle(net::HttpRequest request, const Exchange& exchange) {
  const bool filters = request.target == "/filter";
  if (request.method != "POST" || (!filters && request.target != "/bind")) {
    exchange->respond(text_response(404, "this port serves only POST /filter and /bind\n"));
    return;
  }
  const Result<Json> arguments = wire::parse_json(request.body.view());
  if (!arguments) {
    exchange->respond(text_response(400, arguments.error().message + "\n"));
    return;
  }
  filters ? filter(*arguments, exchange) : bind(*arguments, exchange);
}

void ExtenderHandler::filter(Field arguments, const Exchange& exchange) {
  if (!arguments["NodeNames"]) {
    exchange->respond(
        json_response(object({{"Error", "Rateio's extender must be nodeCacheCapable"}})));
    return;
  }
  Keys nodes;
  for (const Field node : arguments["NodeNames"].items()) nodes.emplace(node.text());
  const Field metadata = arguments["Pod"]["metadata"];
  replica_.ask([exchange, nodes = std::move(nodes), uid = metadata["uid"].string(),
                version = metadata["resourceVersion"].string()](Term* term) mutable {
    FilterAnswer verdict = term ? term->planner().filter(uid, version, nodes, cluster_time())
                                : FilterAnswer{.error = std::string(kNotLeading)};
    exchange->respond_later([verdict = std::move(verdict), nodes = std::move(nodes)] {
      return json_response(filter_result(verdict, nodes));
    });
  });
}

void ExtenderHandler::bind(Field arguments, const Exchange& exchange) {
  replica_.ask([exchange, uid = arguments["PodUID"].string(),
                node = arguments["Node"].string()](Term* term) {
    const auto on_answer = [exchange](const std::string& error) {
      exchange->respond_later([error] { return json_response(object({{"Error", error}})); });
    };
    term ? term->bind(uid, node, on_answer) : on_answer(std::string(kNotLeading));
  });
}

net::HttpResponse ExtenderHandler::explain(const net::HttpProblem& problem) {
  return text_response(problem.status, problem.message + "\n");
}

void ProbeHandler::handle(net::HttpRequest request, const Exchange& exchange) {
  const std::vector<std::string> path = request.path();
  const std::string name = path.size() == 1 ? path.front() : "";
  if (name == "readyz") {
    exchange->respond(is_ready_() ? text_response(200, "ok\n")
                                  : text_response(503, "the webhook is not ready\n"));
  } else if (name == "healthz") {
    replica_.ask(
        [exchange](Term*) { exchange->respond_later([] { return text_response(200, "ok\n"); }); });
  } else if (name == "metrics") {
    replica_.ask([this, exchange](Term* term) {
      if (cluster_time() >= metrics_expire_) {
        if (term) term->decide();
        metrics_ = write_metrics(term ? &term->planner() : nullptr, cluster_time());
        metrics_expire_ = cluster_time() + kMetricsLife;
      }
      exchange->respond_later([text = metrics_] {
        return text_response(200, text, "text/plain; version=0.0.4; charset=utf-8");
      });
    });
  } else {
    exchange->respond(text_response(404, "this port serves only /metrics, /healthz and /readyz\n"));
  }
}

net::HttpResponse ProbeHandler::explain(const net::HttpProblem& problem) {
  return text_response(problem.status, problem.message + "\n");
}

}  // namespace rateio::kube
