// The JSON of queries that someone saved.
#pragma once

#include "plan/advise/sources/input.h"
#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {

// Times and values together.
inline constexpr size_t kMostNumbersASeries = 20'000'000;

// Finds the series at any depth of one or more documents: those of Prometheus's API and promtool,
// Grafana's data frames, and VictoriaMetrics's export. One that has lost its name, as through a
// function, is of `unnamed`. Returns how many were of metrics that it knows.
Result<size_t> read_saved_queries(Recorder& recorder, Input& input, const Metric* unnamed);

}  // namespace rateio::plan::advise::sources
