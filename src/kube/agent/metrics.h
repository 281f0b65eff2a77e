// The agent's metrics, which are made anew from each reading so that none outlives its pod.
#pragma once

#include "kube/agent/survey.h"

namespace rateio::kube::agent {

struct Figures {
  std::string node;
  const Survey& survey;
  const Inventory& inventory;
  const Pods& pods;
  // By card.
  const std::map<std::string, std::vector<Use>>& uses;
  const std::map<std::string, std::string>& mps_problems;
  // On a node that it only observes, nothing is assigned and so nothing is foreign.
  bool reports = false;
  uint64_t evictions = 0;
  uint64_t refused_starts = 0;
};

// In Prometheus's text format.
std::string render_metrics(const Figures& figures);

}  // namespace rateio::kube::agent
