// Finds the evictions that lose the least work, together with the placement that they make room
// for.
#pragma once

#include "cluster/rights.h"

namespace rateio::cluster {

struct Victim {
  const Job* job = nullptr;
  Cause cause = Cause::kReclaim;
  double cards = 0;
  // Card-seconds since its pods started.
  double loss = 0;
  // Those of a later round are looked at only if the earlier ones cannot make room: first other
  // tenants' work, then their online work, and last an owner's own work.
  int round = 0;
};

struct Preemption {
  // For each pod of the attempt. They fit the plan, and its limits, once the victims are out of it.
  std::vector<Placement> placements;
  // Each is needed.
  std::vector<Victim> victims;
};

// The jobs that an attempt may evict. They hold for any attempt with the same tenant, class,
// priority, guarantor and need for cards, for as long as the ledger and the time stay the same.
struct Victims {
  // A job is left alone until all its pods have run since `started_by`.
  Victims(Ledger& ledger, const Attempt& attempt, Time now, Time started_by);

  // The victims on one node: a stretch of `on_nodes`.
  struct Lot {
    NodeId node;
    uint32_t begin;
    uint32_t end;
  };

  std::vector<Victim> all;
  // Places in `all`.
  std::vector<uint32_t> on_nodes;
  std::vector<Lot> lots;
};

// Exact for a pod on a node with up to eight victims, and the best found in a bounded search
// beyond. A gang's pods are taken in turn.
std::optional<Preemption> find_preemption(Ledger& ledger, const Packer& packer,
                                          const Attempt& attempt, const Victims& victims);

// Whether it evicts the tenant's own work that a guarantee has room for, in favour of a job that
// others could then reclaim from.
bool trades_away_guarantee(Ledger& ledger, const Attempt& attempt, const Preemption& preemption);

}  // namespace rateio::cluster
