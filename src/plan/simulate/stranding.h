// How much of the cards is allocated, and how much is free but of no use to the workload's pods.
#pragma once

#include "plan/simulate/scenario.h"

namespace rateio::plan::simulate {

// In cards. Free room is stranded by the part of the pods that would fit its node when empty, but
// cannot use that room now.
struct Room {
  // Of each card, the larger of the parts of its memory and its compute that are taken. This is
  // less than its pods' charges where some take mostly memory and others mostly compute.
  double allocated = 0;
  // It is too small, in another mode, or on too few cards.
  double fragments = 0;
  // The node has too little CPU or host memory left.
  double host = 0;

  double stranded() const { return fragments + host; }
};

class Stranding {
 public:
  // `fleet` is empty of pods.
  Stranding(const Scenario& scenario, const cluster::Fleet& fleet);

  void changed(cluster::NodeId node) { changed_.push_back(node); }
  // It looks only at the nodes that have changed.
  Room of(const cluster::Fleet& fleet);

 private:
  struct Host {
    uint32_t cpu_milli = 0;
    uint32_t mib = 0;
    double pods = 0;
  };
  // Pods that ask the same of the cards.
  struct Group {
    cluster::Shape shape;
    std::vector<Host> hosts;
  };

  Room on(const cluster::Fleet& fleet, cluster::NodeId id) const;

  std::vector<Group> groups_;
  // For each type of node, the groups that its cards can serve.
  std::vector<std::vector<uint32_t>> served_;
  std::vector<Room> nodes_;
  std::vector<cluster::NodeId> changed_;
  Room total_;
};

}  // namespace rateio::plan::simulate
