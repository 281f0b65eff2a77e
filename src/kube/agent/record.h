// What the agent must remember across its own restart, and forget at the node's: a reboot also ends
// MIG instances and faults. It is a file in the run folder.
#pragma once

#include "kube/agent/host.h"

namespace rateio::kube::agent {

class Record {
 public:
  explicit Record(const fs::path& run);

  // Writes only what has changed.
  Result<> save();

  // Every card that has been seen, in that order. A problem here is a fault that it has had.
  std::vector<CardReport> cards;
  std::vector<Instance> claims;

 private:
  fs::path file_;
  std::string saved_;
};

}  // namespace rateio::kube::agent
