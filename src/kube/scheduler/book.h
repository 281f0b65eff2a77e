// The cluster's scheduler for one set of nodes and tenants, in terms of whole pods: there, each
// container with cards is a pod of its own.
#pragma once

#include <set>

#include "kube/objects/pod.h"
#include "kube/scheduler/roster.h"
#include "kube/scheduler/rules.h"
#include "kube/scheduler/site.h"

namespace rateio::kube {

// In the order in which pods were first seen.
enum class PodKey : uint64_t {};

struct Place {
  std::string node;
  Assignment cards;
};

struct Placed {
  PodKey pod{};
  Place place;
};

struct Ousted {
  PodKey pod{};
  PodKey in_favour_of{};
  cluster::Cause cause{};
};

struct Decisions {
  std::vector<Placed> placed;
  std::vector<Ousted> ousted;
};

// What a pod holds of one model.
struct Charge {
  std::string_view model;
  cluster::Amount cards;
};

class Book {
 public:
  Book(std::span<const NodeObject* const> nodes, std::span<const TenantObject* const> tenants,
       const cluster::Rules& rules);

  const Site& site() const { return site_; }
  const Roster& roster() const { return roster_; }
  const cluster::Ledger& ledger() const { return scheduler_.ledger(); }

  // Of its first container, or null if it is not in the book.
  const cluster::Entry* entry(PodKey key) const { return ledger().find(part_id(key, 0)); }

  // A pod that is `alone` is taken to be in no gang. An error is a predicate of the pod.
  Result<> submit(PodKey key, const PodObject& pod, Time since, const NodeList& nodes,
                  bool alone = false);
  // False if the node has no such cards, or another pod has them.
  bool adopt(PodKey key, const PodObject& pod, const Place& place, Time started);
  void end(PodKey key);
  void leave(PodKey key);
  void set_foreign(cluster::NodeId node, const cluster::Foreign& foreign) {
    scheduler_.set_foreign(node, foreign);
  }

  Decisions decide(Time now);
  Time next_decision() const { return scheduler_.next_decision(); }

  NodeList nodes_for(const Constraints& constraints) { return site_.nodes_for(constraints); }
  // These need the pod to be in the book. For one that waits, the charge is the least it could be.
  cluster::Reason why(PodKey key, Time now) { return scheduler_.why(part_id(key, 0), now); }
  std::vector<Charge> charges(PodKey key) const;
  cluster::Amount charge(PodKey key) const;

 private:
  static cluster::PodId part_id(PodKey key, size_t part) {
    return cluster::PodId{index_of(key) * kMostParts + part};
  }
  std::vector<cluster::PodId> parts_of(PodKey key) const;
  std::vector<cluster::Pod> split(PodKey key, const PodObject& pod, TenantId tenant, Class rank,
                                  bool alone) const;

  Site site_;
  Roster roster_;
  cluster::Scheduler scheduler_;
};

}  // namespace rateio::kube
