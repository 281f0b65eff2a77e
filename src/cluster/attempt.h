// One try at placing a job's waiting pods, all or none, on what is free in the plan.
#pragma once

#include <utility>

#include "cluster/ledger.h"
#include "cluster/placing.h"

namespace rateio::cluster {

// From the first to be served.
enum class Standing : uint8_t { kOwnGuarantee, kParentsGuarantee, kBorrowing };

// What is being kept for jobs that are ahead.
struct Barred {
  // In order.
  std::vector<NodeId> nodes;
  std::vector<Limit> limits;
};

struct Attempt {
  const Job* job = nullptr;
  // The largest first.
  std::vector<Entry*> pods;
  // The tenant, the job's own or an ancestor, whose guarantee it must stay within.
  std::optional<TenantId> under;
  Barred barred;
  // It borrows, though a guarantee has room for it.
  bool is_fallback = false;
  // The one node that is being tried for a job of containers.
  std::optional<NodeId> only;

  void fall_back() { is_fallback = std::exchange(under, std::nullopt).has_value(); }
  TenantId tenant() const { return job->first().tenant; }
  Standing standing() const;
  bool needs_cards() const;
  bool needs_one_node() const { return pods.size() > 1 && job->first().is_container; }
  bool may_use(const Entry& entry, NodeId node) const;
  // For all its pods on one kind of card, if that kind can serve them all.
  std::optional<Amount> charge_on(size_t kind) const;

  // The pod's shape, less what would go beyond that guarantee or into a barred limit.
  Shape wish(const Ledger& ledger, const Entry& entry) const;
  // The same, and less what would exceed a limit.
  Shape allowance(const Ledger& ledger, const Entry& entry) const;
};

// The nearest tenant whose guarantee has room for all of `pods`, if any has and they need cards.
std::optional<TenantId> guarantor(Ledger& ledger, std::span<Entry* const> pods);

// A placement for each pod of the attempt, or for none. A gang gets the fullest node, rack or zone
// that holds it, and nodes where nobody has to leave first come before the others.
std::vector<Placement> place_job(Ledger& ledger, const Packer& packer, const Attempt& attempt);

// A place for one pod within `scope`, as near as can be to those of its gang.
std::optional<Placement> place_member(const Ledger& ledger, const Packer& packer,
                                      const Shape& shape, const Scope& scope,
                                      std::span<const NodeId> gang);

// The nodes that the job's running pods are on.
std::vector<NodeId> nodes_of(const Job& job);

}  // namespace rateio::cluster
