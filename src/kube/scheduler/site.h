// The nodes as a fleet, and the way between its placements and the cards written on pods.
#pragma once

#include "cluster/fleet.h"
#include "kube/objects/assignment.h"
#include "kube/objects/constraints.h"

namespace rateio::kube {

using NodeList = std::shared_ptr<const std::vector<cluster::NodeId>>;

class Site {
 public:
  // Of those that have opted in and have an inventory, as many as the fleet's limits allow.
  explicit Site(std::span<const NodeObject* const> nodes);
  // The fleet points into it.
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;

  // With no pods.
  const cluster::Fleet& fleet() const { return *fleet_; }
  std::optional<cluster::NodeId> id_of(std::string_view name) const;
  // As it was when the site was made.
  const NodeObject& node(cluster::NodeId id) const { return nodes_[index_of(id)]; }

  // The open nodes that such a pod may use. Null for all.
  NodeList nodes_for(const Constraints& constraints);

  // An instance has no UUID yet.
  std::vector<Grant> grants_of(const cluster::Placement& placement) const;
  // With no CPU or host memory. None unless the node has such cards.
  std::optional<cluster::Placement> placement_of(cluster::NodeId id, std::span<const Grant> grants,
                                                 const cluster::Ask& ask) const;

 private:
  cluster::NodeSpec spec_of(const NodeObject& node);

  std::vector<NodeObject> nodes_;
  std::map<std::string, cluster::NodeId, std::less<>> ids_;
  std::map<std::vector<Profile>, std::vector<cluster::MigProfile>> profiles_;
  std::map<cluster::Topology, std::shared_ptr<const cluster::Topology>> topologies_;
  std::optional<cluster::Fleet> fleet_;
  std::map<Constraints, NodeList> allowed_;
};

// Whether one site would do for both. Health, foreign use and instances are not part of it.
bool has_same_shape(const NodeObject& a, const NodeObject& b);

}  // namespace rateio::kube
