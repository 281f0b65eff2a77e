// What both the scheduler and the agents send to the API.
#pragma once

#include "kube/objects/pod.h"

namespace rateio::kube {

Json reference_to(const PodName& pod);

// A warning, with neither a name nor a source yet. `time` is since 1970, and a long message is cut.
Json event_about(Json reference, std::string_view reason, std::string message, Duration time);

// It fails on another pod of the same name.
Json eviction_of(const PodName& pod);

}  // namespace rateio::kube
