// Finds the evictions that lose the least work, together with the placement that they make room
// for.
#pragma once

#include "cluster/victims.h"

namespace rateio::cluster {

struct Preemption {
  // For each pod of the attempt. They fit the plan, and its limits, once the victims are out of it.
  std::vector<Placement> placements;
  // Each is needed.
  std::vector<Victim> victims;
};

// Exact for a pod on a node with up to eight victims, and the best found in a bounded search
// beyond. A gang's pods are taken in turn.
std::optional<Preemption> find_preemption(Ledger& ledger, const Packer& packer,
                                          const Attempt& attempt, const Victims& victims);

// Whether it evicts the tenant's own work that a guarantee has room for, in favour of a job that
// others could then reclaim from.
bool trades_away_guarantee(Ledger& ledger, const Attempt& attempt, const Preemption& preemption);

}  // namespace rateio::cluster
