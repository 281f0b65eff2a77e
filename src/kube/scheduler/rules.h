// The scheduler's config file.
#pragma once

#include "cluster/scheduler.h"

namespace rateio::kube {

struct Rules {
  cluster::Rules cluster;
  // How long a pod has to be bound, or a gang to be bound whole, once it has its place.
  Duration bind_timeout = std::chrono::minutes(2);
  // An evicted pod gets no longer to stop, or a borrower could keep an owner waiting for days.
  Duration max_grace = std::chrono::minutes(10);
  // Whether a pod that no present node could take is admitted, for a node that may yet be added.
  bool admits_impossible = false;
};

// The keys are isolation, min_run, patience, bind_timeout, max_grace and impossible (refuse or
// admit).
Result<Rules> parse_rules(std::string_view text, const std::string& file);

}  // namespace rateio::kube
