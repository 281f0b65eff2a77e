// Prometheus's library, in the few words that this folder's sources need. Not for other headers.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>

#include "telemetry/departures.h"
#include "telemetry/metrics.h"

namespace rateio::telemetry {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

// Each removes one series. No reference to that may be in use meanwhile, or afterwards.
using Removals = std::vector<std::function<void()>>;

class FamilyMaker {
 public:
  explicit FamilyMaker(prometheus::Registry& registry) : registry_(&registry) {}

  Family<Counter>& counter(const char* name, const char* help) {
    return *counters_.emplace_back(
        &prometheus::BuildCounter().Name(name).Help(help).Register(*registry_));
  }
  Family<Gauge>& gauge(const char* name, const char* help) {
    return *gauges_.emplace_back(
        &prometheus::BuildGauge().Name(name).Help(help).Register(*registry_));
  }
  Family<Histogram>& histogram(const char* name, const char* help) {
    return *histograms_.emplace_back(
        &prometheus::BuildHistogram().Name(name).Help(help).Register(*registry_));
  }

  // Among the families that it has made. It takes as long as a scrape, so hold no lock that
  // requests need.
  Removals find(const Departed& gone) const;

 private:
  prometheus::Registry* registry_;
  std::vector<Family<Counter>*> counters_;
  std::vector<Family<Gauge>*> gauges_;
  std::vector<Family<Histogram>*> histograms_;
};

inline constexpr auto kSecondsBuckets =
    std::to_array<double>({0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                           0.25, 0.5, 1, 2.5, 5, 10, 30, 60});

Histogram& add_histogram(Family<Histogram>& family, const Labels& labels, const auto& buckets) {
  return family.Add(labels, Histogram::BucketBoundaries(buckets.begin(), buckets.end()));
}

inline Labels with(Labels labels, const std::string& name, const std::string& value) {
  labels[name] = value;
  return labels;
}

inline Labels labels_of(const Names::Model& model) {
  return {{"model", model.name}, {"version", std::to_string(model.version)}};
}

}  // namespace rateio::telemetry
