#pragma once

#include <set>
#include <vector>

#include "pool/demand.h"
#include "pool/settings.h"
#include "pool/spare_node.h"

namespace rateio::pool {

// How far a tenant may run ahead of its turn to keep a deadline, and how far it may fall behind
// and still catch up. Either is paid back, so neither changes what it gets in the long run.
inline constexpr Duration kLeeway = std::chrono::milliseconds(100);

// Up to this many waiting tenants, a decision weighs them all. More are a *crowd*, in which it may
// not, so that it costs the same however large that is.
inline constexpr size_t kFewTenants = 8;

// How tenants stand towards each other on one device, within one class. It is start-time fair
// queueing: a tenant's *turn* is the device time that it has had, over its share, and the waiting
// tenant with the lowest turn is owed the next run.
class Shares {
 public:
  using Order = std::set<std::pair<double, TenantId>>;

  void set_share(TenantId tenant, double share);

  // Work that it asked for, whether or not it was admitted.
  void offer(TenantId tenant, Duration cost, Time now);
  // Works out, now and then, how much of `lanes` there is to lend.
  void share_out(double lanes, Time now);
  void note_shed(TenantId tenant, Time now) { at(tenant).shed = now; }
  void set_waiting(TenantId tenant, bool waiting, Duration urgent_work, Time now);

  // A run that it was in has ended, after `took`.
  void note_finished(TenantId tenant, Duration took, Time now);

  // Negative where an estimate proved too high.
  void charge(TenantId tenant, Duration device_time);
  // A run starts that `tenant` was owed. Nobody who comes later gets an earlier turn than this.
  void reach_turn_of(TenantId tenant);
  double turn(TenantId tenant) const { return at(tenant).turn; }
  // Nothing waits or runs, so unless someone is about to come back nobody owes anything.
  void rest() { rests_from_ = awaited_ ? awaited_until_ : Time::min(); }

  // Until when the lane should be kept from `next` for a tenant with an earlier turn, whose clients
  // send again as soon as they are answered. It would otherwise look idle whenever a run ends.
  std::optional<Time> awaited_until(TenantId next, Time now) const;

  bool comes_straight_back(TenantId tenant) const;

  // The waiting tenants.
  const Order& order() const { return order_; }
  bool is_waiting(TenantId tenant) const { return at(tenant).waiting; }
  // The device time that it may have before it reaches `turn`.
  Duration time_until(TenantId tenant, double turn) const;
  // It has had more than `leeway` beyond those who wait, or has just been shed.
  bool is_ahead(TenantId tenant, Time now, Duration leeway = kLeeway) const;
  // It has had much more than `other`.
  bool is_ahead_of(TenantId tenant, TenantId other) const;
  // What it could have of `lanes`, with what others leave of their shares lent out.
  double entitled(TenantId tenant, double lanes) const;
  // Its part of the shares of those who have used the device of late.
  double part(TenantId tenant) const;

  // In lanes.
  double demand(Time now) const { return demand_.lanes(now); }
  double demand(TenantId tenant, Time now) const { return at(tenant).demand.lanes(now); }
  Duration urgent_work() const { return urgent_work_; }

 private:
  struct Account {
    double share = 1;
    double turn = 0;
    Demand demand;
    Duration urgent_work{};
    Time seen;
    Time shed = Time::min();
    // When its last run ended, if it has sent nothing since; and how soon it usually does.
    std::optional<Time> answered;
    std::optional<Duration> comes_back_in;
    bool waiting = false;
    bool active = false;
  };

  Account& at(TenantId tenant) { return accounts_[index_of(tenant)]; }
  const Account& at(TenantId tenant) const { return accounts_[index_of(tenant)]; }
  void retire_the_idle(Time now);

  std::vector<Account> accounts_;  // By tenant.
  Order order_;
  SpareNode<Order> spare_;
  std::optional<TenantId> awaited_;
  Time awaited_until_;
  Time rests_from_ = kNever;
  double virtual_now_ = 0;
  double latest_turn_ = 0;
  // The active tenants, by when to ask again whether they still are.
  std::set<std::pair<Time, TenantId>> active_;
  double active_shares_ = 0;
  // Lanes for each unit of share, were every tenant to get what it asks for up to that.
  double level_ = 0;
  Time level_stale_at_;
  size_t offers_since_level_ = 0;
  Demand demand_;
  Duration urgent_work_{};
};

}  // namespace rateio::pool
