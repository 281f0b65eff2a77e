// Says why a pod waits: what really stops it, with the numbers and the nearest fit.
#pragma once

#include <string>

#include "cluster/holds.h"

namespace rateio::cluster {

enum class Blocker : uint8_t {
  // It has a place, or will get one at the next decision.
  kNothing,
  kLeavingPods,
  kGang,
  // It would not fit even an empty cluster.
  kImpossible,
  kLimit,
  kHold,
  // These three are for want of room.
  kCards,
  kCpu,
  kHostMemory,
};

// "nothing", "leaving-pods", "gang", "impossible", "limit", "hold", "cards", "cpu", "host-memory".
std::string_view to_string(Blocker blocker);

struct Reason {
  Blocker blocker = Blocker::kNothing;
  // One line, of which the pod is the subject: "needs 20 GiB on one card; ...".
  std::string text;
};

// The ledger is as it was afterwards.
Reason explain(Ledger& ledger, const Packer& packer, const Holds& holds,
               const IsolationPolicy& policy, std::optional<Duration> min_run, const Entry& entry,
               Time now);

}  // namespace rateio::cluster
