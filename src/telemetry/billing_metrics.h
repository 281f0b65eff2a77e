#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/money.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace rateio::telemetry {

// The series that docs/billing.md lists. For one thread at a time; the registry must outlive it.
class BillingMetrics {
 public:
  explicit BillingMetrics(prometheus::Registry& registry);
  ~BillingMetrics();

  // With no budget, only the cost has a series.
  void set_tenant(const std::string& name, Money cost, std::optional<Money> budget, int level);
  void set_idle_cost(Money cost);
  // `failures` counts from the start.
  void set_ledger(bool is_healthy, uint64_t failures);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::telemetry
