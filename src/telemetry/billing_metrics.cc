#include "telemetry/billing_metrics.h"

#include "telemetry/families.h"

namespace rateio::telemetry {
namespace {

double in_units(Money money) { return static_cast<double>(money.millionths) / 1e6; }

// With its value from the first, since a scrape may come at any moment.
void set(Family<Gauge>& family, const Labels& labels, double value) {
  family.Add(labels, value).Set(value);
}

}  // namespace

struct BillingMetrics::State {
  FamilyMaker make;
  Family<Gauge>& cost = make.gauge("rateio_month_cost", "What a tenant has spent this month");
  Family<Gauge>& budget = make.gauge("rateio_month_budget", "A tenant's monthly_budget");
  Family<Gauge>& level = make.gauge("rateio_month_budget_level",
                                    "1 from 80% of a tenant's budget, 2 from all of it, or else 0");
  Gauge& idle =
      make.gauge("rateio_month_idle_cost", "What devices have cost this month for nobody's use")
          .Add({});
  Gauge& healthy =
      make.gauge("rateio_ledger_healthy", "0 while the ledger cannot be written, or else 1")
          .Add({});
  Counter& failures =
      make.counter("rateio_ledger_write_failures_total", "Failed tries to write the ledger")
          .Add({});
};

BillingMetrics::BillingMetrics(prometheus::Registry& registry)
    : state_(std::make_unique<State>(FamilyMaker{registry})) {}

BillingMetrics::~BillingMetrics() = default;

void BillingMetrics::set_tenant(const std::string& name, Money cost, std::optional<Money> budget,
                                int level) {
  const Labels labels{{"tenant", name}};
  set(state_->cost, labels, in_units(cost));
  if (budget) {
    set(state_->budget, labels, in_units(*budget));
    set(state_->level, labels, level);
  } else if (state_->budget.Has(labels)) {
    state_->budget.Remove(&state_->budget.Add(labels));
    state_->level.Remove(&state_->level.Add(labels));
  }
}

void BillingMetrics::set_idle_cost(Money cost) { state_->idle.Set(in_units(cost)); }

void BillingMetrics::set_ledger(bool is_healthy, uint64_t failures) {
  state_->healthy.Set(is_healthy ? 1 : 0);
  state_->failures.Increment(static_cast<double>(failures) - state_->failures.Value());
}

}  // namespace rateio::telemetry
