// Reads the history of cards from a running Prometheus.
#pragma once

#include "plan/advise/sources/recorder.h"
#include "usage/prometheus/client.h"

namespace rateio::plan::advise::sources {

// The terms' period must have both ends. `matchers` are those of their labels, in PromQL.
Result<> read_prometheus(Recorder& recorder, const usage::promql::Access& access,
                         const std::string& matchers);

}  // namespace rateio::plan::advise::sources
