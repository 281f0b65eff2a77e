#include "kube/agent/pages.h"

#include "base/clock.h"

namespace rateio::kube::agent {

Pages::Pages() : last_beat_(now()) {}

void Pages::beat() {
  const std::scoped_lock lock(mutex_);
  last_beat_ = now();
}

void Pages::show(std::string metrics) {
  const std::scoped_lock lock(mutex_);
  metrics_ = std::move(metrics);
}

std::pair<int, std::string> Pages::page(const std::vector<std::string>& path) {
  const std::string name = path.size() == 1 ? path.front() : "";
  if (name != "metrics" && name != "healthz" && name != "readyz") {
    return {404, "this port serves /metrics, /healthz and /readyz\n"};
  }
  const std::scoped_lock lock(mutex_);
  if (now() - last_beat_ > kLongestPass) {
    return {503, "the agent has been stuck for over " + to_string(kLongestPass) + "\n"};
  }
  if (name == "readyz" && metrics_.empty())
    return {503, "the node and its pods are not yet read\n"};
  return {200, name == "metrics" ? metrics_ : "ok\n"};
}

void Pages::handle(net::HttpRequest request, const std::shared_ptr<net::HttpExchange>& exchange) {
  auto [status, text] = page(request.path());
  exchange->respond(explain({status, std::move(text)}));
}

net::HttpResponse Pages::explain(const net::HttpProblem& problem) {
  net::HttpResponse response{.status = problem.status,
                             .body = {Buffer::adopt(std::string(problem.message))}};
  response.add_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  return response;
}

}  // namespace rateio::kube::agent
