// Triton's nv_* series, for dashboards and tools that were made for it. docs/metrics.md lists them.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>

#include "telemetry/statistics.h"

namespace prometheus {
struct MetricFamily;
}  // namespace prometheus

namespace rateio::telemetry {

// Safe from any thread.
class TritonMetrics {
 public:
  // Of one version, for all tenants together.
  struct Totals {
    uint64_t rows = 0;
    uint64_t runs = 0;
    uint64_t waiting = 0;
    Tally success;
    Duration queue{};
    Duration compute{};
  };
  // By name and version, as their labels have them.
  using Models = std::map<std::pair<std::string, std::string>, Totals>;

  // Prometheus's text format, with no exponents, which perf_analyzer cannot read. The other figures
  // come from `own`, the rateio_* series, and from /proc.
  std::string scrape(const Models& models, std::span<const prometheus::MetricFamily> own);

 private:
  void add_host(std::string& text);

  // Guards the rest: the clock ticks of all cores, as last read.
  std::mutex mutex_;
  double all_ticks_ = 0;
  double busy_ticks_ = 0;
  double utilisation_ = 0;
};

}  // namespace rateio::telemetry
