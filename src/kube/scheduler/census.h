// The figures that metrics, the tenants' status and `rateio status` share. All need the book.
#pragma once

#include "kube/scheduler/mirror.h"

namespace rateio::kube {

struct TenantFigures {
  std::string name;
  std::string parent;
  // A predicate, or nothing.
  std::string problem;
  cluster::Amount guarantee;
  std::optional<cluster::Amount> limit;
  // These four count the tenants under it too.
  cluster::Amount used;
  cluster::Amount borrowed;
  size_t running = 0;
  size_t waiting = 0;
  // These count only its own pods.
  std::map<std::string, cluster::Amount> used_by_model;
  std::array<size_t, kClassCount> waiting_by_class{};
  // What its waiting pods ask for, as far as its limits would allow: what more nodes would serve.
  cluster::Amount unmet;
};

// Each parent before its children, and last those that are not in force.
std::vector<TenantFigures> count_tenants(const Mirror& mirror);

struct ModelFigures {
  std::string model;
  size_t cards = 0;
  // With no pod and nothing else on them, on a node that takes pods.
  size_t empty = 0;
  // Faulty, or on a node that takes no pods.
  size_t closed = 0;
  cluster::Amount allocated;
  // What is free on the cards that are neither empty nor closed.
  cluster::Amount scattered;
  // The most empty cards on one node.
  size_t largest_block = 0;
};

std::vector<ModelFigures> count_models(const Mirror& mirror);

// Why a pod that is not bound waits, as a predicate.
std::string explain(Mirror& mirror, const TrackedPod& pod, Time now);

// Why it gets no new pods, but perhaps those of a DaemonSet, or nothing if it does.
std::string out_of_use_because(const NodeObject& node);

}  // namespace rateio::kube
