// Tells users how things stand: an event with the reason on each pod that waits, and each tenant's
// status. Both are written only when they change, and at a bounded rate.
#pragma once

#include "kube/scheduler/census.h"
#include "kube/scheduler/orders.h"

namespace rateio::kube {

class Reporter {
 public:
  // A few times a second. It needs the book.
  void report(Mirror& mirror, Time now, std::vector<Order>& orders);
  void wrote_status(const std::string& tenant, bool succeeded, Time now);
  // So that a tenant which is made anew gets its status again.
  void forget_status(const std::string& tenant) { statuses_.erase(tenant); }

 private:
  struct Told {
    std::string text;
    Time at;
    Time due;
    Duration pause{};
  };

  struct Written {
    Json status;
    Time after;
  };

  void explain_waits(Mirror& mirror, Time now, std::vector<Order>& orders);
  void write_statuses(const Mirror& mirror, Time now, std::vector<Order>& orders);

  std::map<PodKey, Told> told_;
  std::map<std::string, Written> statuses_;
  Time next_statuses_;
};

}  // namespace rateio::kube
