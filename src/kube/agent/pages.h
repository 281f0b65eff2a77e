// The agent's /metrics, /healthz and /readyz.
#pragma once

#include <mutex>

#include "net/http_server.h"

namespace rateio::kube::agent {

// Safe from any thread.
class Pages : public net::HttpHandler {
 public:
  // A call into a driver that has hung never returns.
  static constexpr Duration kLongestPass = std::chrono::minutes(5);

  Pages();

  // The agent's thread is going round.
  void beat();
  // It is ready from the first call.
  void show(std::string metrics);

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

 private:
  std::pair<int, std::string> page(const std::vector<std::string>& path);

  std::mutex mutex_;
  Time last_beat_;
  std::string metrics_;
};

}  // namespace rateio::kube::agent
