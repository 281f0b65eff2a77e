// What the series of dcgm-exporter, Rateio's agent and kube-state-metrics mean.
#pragma once

#include <span>

#include "plan/advise/sources/recorder.h"
#include "usage/prometheus/series.h"

namespace rateio::plan::advise::sources {

using usage::promql::Labels;

struct Metric {
  std::string_view name;
  // None for those of kube-state-metrics.
  std::optional<Tool> tool;
  Measure measure = Measure::kNone;
  double factor = 1;
};

std::span<const Metric> known_metrics();
// In any letter case, since some collectors lower it. Null for a metric of no use here.
const Metric* find_metric(std::string_view name);

// Takes in what the labels say, and gives the channel for the values. Those of kube-state-metrics
// have none, and `value` is all that counts of them. An error is a whole clause.
Result<Channel> open_series(Recorder& recorder, const Metric& metric, const Labels& labels,
                            double value);

// Whether the pod is one whose labels Prometheus was seen to put on a card's series.
bool is_exporter(const Recorder& recorder, const Subject& subject);

// Seconds since 1970, from those or from milli-, micro- or nanoseconds.
double epoch_seconds(double time);

// As Prometheus writes one. None where it is not all of `text`.
std::optional<double> parse_number(std::string_view text);

}  // namespace rateio::plan::advise::sources
