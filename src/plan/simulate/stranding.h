// Free room that the workload's pods cannot use.
#pragma once

#include "plan/simulate/scenario.h"

namespace rateio::plan::simulate {

// In cards. Room counts by the part of the pods that would fit its node when empty, but cannot use
// that room now.
struct Stranded {
  // It is too small, in another mode, or on too few cards.
  double fragments = 0;
  // The node has too little CPU or host memory left.
  double host = 0;

  double total() const { return fragments + host; }
};

class Stranding {
 public:
  // `fleet` is empty of pods.
  Stranding(const Scenario& scenario, const cluster::Fleet& fleet);

  void changed(cluster::NodeId node) { changed_.push_back(node); }
  // It looks only at the nodes that have changed.
  Stranded of(const cluster::Fleet& fleet);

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

  Stranded on(const cluster::Fleet& fleet, cluster::NodeId id) const;

  std::vector<Group> groups_;
  // For each type of node, the groups that its cards can serve.
  std::vector<std::vector<uint32_t>> served_;
  std::vector<Stranded> nodes_;
  std::vector<cluster::NodeId> changed_;
  Stranded total_;
};

}  // namespace rateio::plan::simulate
