// Averages over a replay's time what is asked for, allocated and stranded.
#pragma once

#include "plan/simulate/outcome.h"

namespace rateio::plan::simulate {

class Meter {
 public:
  // Only the time up to `span` counts. It adds to `outcome`, which must have its tenants.
  Meter(const Scenario& scenario, const cluster::Ledger& ledger, Duration span, Outcome& outcome);

  // A negative amount takes back.
  void add_waiting(const cluster::Pod& pod, cluster::Amount amount);
  void add_running(const cluster::Pod& pod, cluster::Amount amount, cluster::NodeId node);

  // Things have stood as they do now until `time`.
  void advance(Duration time);

 private:
  struct Level {
    cluster::Amount waiting;
    cluster::Amount running;
  };

  void add_to_curve(Duration until, const Room& room);

  const cluster::Ledger& ledger_;
  Duration span_;
  Outcome& outcome_;
  Stranding stranding_;
  Duration now_{0};
  Level all_;
  std::vector<Level> tenants_;
  std::array<Level, kClassCount> classes_;
};

}  // namespace rateio::plan::simulate
