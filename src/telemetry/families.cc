#include "telemetry/families.h"

namespace rateio::telemetry {
namespace {

// The library finds a series only by adding it, which takes what a new one would be made from.
template <typename Kind>
void find_in(Family<Kind>* family, const Departed& gone, Removals& removals,
             const auto&... made_from) {
  for (const prometheus::MetricFamily& collected : family->Collect()) {
    for (const prometheus::ClientMetric& series : collected.metric) {
      Labels labels;
      for (const auto& label : series.label) labels[label.name] = label.value;
      if (!gone.are_in(labels)) continue;
      removals.emplace_back(
          [family, found = &family->Add(labels, made_from...)] { family->Remove(found); });
    }
  }
}

}  // namespace

Removals FamilyMaker::find(const Departed& gone) const {
  Removals removals;
  for (auto* family : counters_) find_in(family, gone, removals);
  for (auto* family : gauges_) find_in(family, gone, removals);
  for (auto* family : histograms_) find_in(family, gone, removals, Histogram::BucketBoundaries());
  return removals;
}

}  // namespace rateio::telemetry
