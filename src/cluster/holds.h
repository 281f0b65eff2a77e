// Later jobs may pass one that does not fit. So that they cannot starve it, a job that has waited
// long enough has nodes, or room under a limit, kept for it as they come free.
#pragma once

#include <map>

#include "cluster/rights.h"

namespace rateio::cluster {

struct Hold {
  const Job* job = nullptr;
  Standing standing = Standing::kBorrowing;
  // Nothing could be kept within the job's guarantee, so it waits as a borrower.
  bool is_fallback = false;
  std::vector<NodeId> nodes;
  // The pods in the way. If the job cannot start once they have gone, nodes are chosen again.
  std::set<PodId> awaited;
  // When the nodes will have room at the latest, if all in the way have run limits.
  std::optional<Time> ready;
  std::optional<Limit> limit;
  // The nodes are then chosen again, for twice as long. Those with work that never ends are thus
  // given up, and those whose work does end are in time kept for long enough.
  Time until;
  // How often jobs ahead of it have taken the room as it came free.
  int setbacks = 0;
};

// A tenant has one at most, for the first of its jobs that needs it.
class Holds {
 public:
  const std::map<TenantId, Hold>& all() const { return holds_; }

  // Whether a hold keeps the attempt off its nodes, and off its limit.
  static bool bars_nodes(const Hold& hold, const Attempt& attempt, Time now);
  static bool bars_limit(const Hold& hold, const Attempt& attempt, const Tenants& tenants);
  Barred against(const Attempt& attempt, const Tenants& tenants, Time now) const;

  // The nodes kept for any other job. One that is ahead may use them, but only for want of others.
  std::vector<NodeId> kept_for_others(const Job& job) const;

  // For an attempt that has failed. A running job may be evicted `min_run` after its start, if
  // ever. Returns whether what is kept has changed.
  bool keep_for(Ledger& ledger, const Packer& packer, const Attempt& attempt, Time now,
                Duration first_term, std::optional<Duration> min_run);
  void drop(const Job& job);
  // Guarantees come and go as their tenants' other pods start and end.
  void review(Ledger& ledger);

 private:
  bool may_keep_nodes(const Ledger& ledger, const Attempt& attempt) const;

  std::map<TenantId, Hold> holds_;
  // Jobs for which nothing could be kept, within a guarantee or not, and when to look again.
  std::map<std::pair<uint64_t, bool>, Time> hopeless_;
  // How long each job's hold lasts. A job that loses its hold to another does not start afresh.
  std::map<uint64_t, Duration> terms_;
};

}  // namespace rateio::cluster
