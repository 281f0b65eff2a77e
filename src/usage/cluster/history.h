// The one bill: a cluster's card time and its pools' device time, from Prometheus.
#pragma once

#include "usage/cluster/charges.h"
#include "usage/prometheus/client.h"

namespace rateio::usage {

struct ClusterTerms {
  // Whole quarters, and none that is yet to begin.
  Period period;
  Calendar calendar;
  CardPrices prices;
  // PromQL's label matchers, joined by commas, that every series must pass.
  std::string match;
  // The pools that may pass their cost on. Empty means every one that is scraped.
  std::set<std::string> pools;
};

// Returns warnings for the bill's reader.
Result<std::vector<std::string>> bill_cluster(promql::Client& client, const ClusterTerms& terms,
                                              Bill& bill);

}  // namespace rateio::usage
