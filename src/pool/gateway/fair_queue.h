#pragma once

#include <functional>
#include <map>
#include <set>

#include "pool/settings.h"

namespace rateio::pool::gateway {

// The requests that wait for one group of servers, in the order of class, then of share, then of
// their own tenant's priority and arrival. It is start-time fair queueing, as in pool/shares.h.
class FairQueue {
 public:
  struct Entry {
    uint8_t priority = 0;
    RequestId request{};
    TenantId tenant{};
    Class work_class = Class::kOnline;
    ModelId model{};
    // The servers' time that it should take.
    Duration cost{};

    bool operator<(const Entry& other) const {
      return std::pair(priority, request) < std::pair(other.priority, other.request);
    }
  };

  FairQueue(std::vector<double> shares, ByClass<double> floor)
      : shares_(std::move(shares)), floor_(floor) {}

  void add(const Entry& entry);
  void remove(const Entry& entry);

  // Removes the first that `can_go`, and charges its cost. Only the first of each tenant's requests
  // to a model is asked about.
  std::optional<Entry> take(const std::function<bool(const Entry&)>& can_go);
  // Negative where a cost proved too high.
  void charge(const Entry& of, Duration time);

  bool empty() const;
  // Those of its tenant, class and model.
  size_t count_like(const Entry& entry) const;
  // The servers' time that passes, for all tenants of its class, before it would go.
  Duration work_before(const Entry& entry) const;

 private:
  struct Line {
    std::set<Entry> entries;
    Duration work{};
  };

  struct Flow {
    // The time that it has had, over its share.
    double turn = 0;
    // None is empty.
    std::map<ModelId, Line> lines;
    Duration work{};
  };

  struct Turns {
    std::map<TenantId, Flow> flows;
    // Those with lines.
    std::set<std::pair<double, TenantId>> order;
    double now = 0;
    // What its floor has earned it while higher classes went first.
    Duration owed{};
  };

  static const Entry* first_of(const Turns& turns, const std::function<bool(const Entry&)>& can_go);

  std::vector<double> shares_;  // By tenant.
  ByClass<double> floor_;
  ByClass<Turns> classes_;
};

}  // namespace rateio::pool::gateway
