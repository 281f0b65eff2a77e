// Puts into words what a pod lacks, and where it comes the closest.
#pragma once

#include "cluster/reasons.h"

namespace rateio::cluster {

// For a pod that fits none of the nodes that it may use, by any of `isolations`.
Reason nearest_fit(const Fleet& fleet, const Pod& pod, const Shape& shape,
                   std::span<const Isolation> isolations);

}  // namespace rateio::cluster
