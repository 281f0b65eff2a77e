// The series about upstream servers. docs/upstreams.md lists them. For one thread at a time.
#pragma once

#include <span>

#include "telemetry/metrics.h"

namespace rateio::telemetry {

class UpstreamMetrics {
 public:
  struct Server {
    std::string upstream;
    // Empty where all of the upstream's addresses are one server.
    std::string address;
    bool is_up = false;
    uint32_t limit = 0;
    uint32_t in_flight = 0;
  };

  // Ids keep their meaning, and `upstream` its place in memory.
  struct Payer {
    ModelId model{};
    TenantId tenant{};
    std::string_view model_name;
    int64_t version = 1;
    std::string_view tenant_name;
    std::string_view upstream;
  };

  // It must outlive the last rename() and scrape() of `metrics`.
  explicit UpstreamMetrics(Metrics& metrics);
  ~UpstreamMetrics();

  // With every server. Those that have gone lose their series.
  void update(std::span<const Server> servers);
  void charge(const Payer& payer, Duration time);
  void count_setback(const std::string& upstream, const char* reason);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
