// What the scheduler serves over HTTP.
#pragma once

#include "kube/scheduler/replica.h"
#include "net/http_server.h"

namespace rateio::kube {

// /filter and /bind, for a kube-scheduler whose extender is nodeCacheCapable. Whoever can reach it
// can bind pods to their reserved places, and no more.
class ExtenderHandler final : public net::HttpHandler {
 public:
  explicit ExtenderHandler(Replica& replica) : replica_(replica) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  void filter(Field arguments, const std::shared_ptr<net::HttpExchange>& exchange);
  void bind(Field arguments, const std::shared_ptr<net::HttpExchange>& exchange);

  Replica& replica_;
};

// /metrics, /healthz and /readyz. The first two go through the replica's thread, so they stop
// answering if that hangs.
class ProbeHandler final : public net::HttpHandler {
 public:
  ProbeHandler(Replica& replica, std::function<bool()> is_ready)
      : replica_(replica), is_ready_(std::move(is_ready)) {}

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  Replica& replica_;
  std::function<bool()> is_ready_;
  // Only the replica's thread uses these, which keep a flood of scrapes from slowing it.
  std::string metrics_;
  Time metrics_expire_;
};

}  // namespace rateio::kube
