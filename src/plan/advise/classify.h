// Sorts a workload by its need for isolation.
#pragma once

#include "base/work_class.h"
#include "plan/advise/measure.h"

namespace rateio::plan::advise {

struct Classed {
  Class rank = Class::kOnline;
  // A clause: "it is a CronJob".
  std::string evidence;
};

// In doubt it is online, which costs a little room, where the other mistake gets a service evicted.
Classed classify(const Workload& workload, const Measured& measured);

}  // namespace rateio::plan::advise
