// The series about language models. docs/metrics.md lists them. Safe from any thread.
#pragma once

#include <map>
#include <span>

#include "telemetry/metrics.h"

namespace rateio::telemetry {

// What one run did for one sequence.
struct TokenCount {
  uint64_t input = 0;
  uint64_t cached = 0;
  uint64_t output = 0;
  // Since its request arrived, or since its last token.
  std::optional<Duration> first_token;
  std::optional<Duration> gap;
  std::optional<Duration> next_token_slo;
};

// One copy's KV cache.
struct CacheUse {
  struct Held {
    uint64_t cells = 0;
    uint32_t sequences = 0;
  };

  ModelId model{};
  DeviceId device{};
  uint64_t cells = 0;
  Bytes parked;
  std::map<TenantId, Held> by_tenant;
};

// Ids with the same name and version add up in one series.
class TokenMetrics {
 public:
  // It must outlive the last rename() and scrape() of `metrics`.
  TokenMetrics(Metrics& metrics, Names names);
  ~TokenMetrics();

  void rename(Names names);

  void count(ModelId model, TenantId tenant, const TokenCount& count);
  void count_displaced(ModelId model, size_t parked, size_t dropped);
  // Call it before a scrape, with every copy.
  void update(std::span<const CacheUse> uses);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
