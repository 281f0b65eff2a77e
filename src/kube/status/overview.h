// What `rateio status` reports, worked out from a snapshot by the scheduler's own code.
#pragma once

#include "kube/scheduler/census.h"
#include "kube/status/snapshot.h"

namespace rateio::kube::status {

// Each costs up to a few milliseconds.
inline constexpr size_t kMostReasons = 200;

struct Share {
  std::string pod;
  std::string container;
  Grant grant;
};

struct CardLine {
  std::string node;
  size_t index = 0;
  CardReport report;
  std::vector<Share> shares;
};

struct PodLine {
  std::string name;
  // Both are empty where it has none.
  std::string tenant;
  std::string rank;
  Duration age{};
  // A predicate. Empty beyond kMostReasons.
  std::string state;
  Assignment cards;
};

struct Overview {
  // A sentence, or nothing where it is not known.
  std::string scheduler;
  std::vector<ModelFigures> models;
  std::vector<TenantFigures> tenants;
  std::vector<CardLine> cards;
  // Those that have opted in and take no pods, and why.
  TextMap closed_nodes;
  // By class, and then the oldest first.
  std::vector<PodLine> waiting;
  std::optional<PodLine> subject;
  std::vector<PodEvent> events;
};

Overview make_overview(Snapshot snapshot);

}  // namespace rateio::kube::status
