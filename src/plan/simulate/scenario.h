// What a simulation is given: the nodes, the tenants, the rules and the pods.
#pragma once

#include <vector>

#include "cluster/scheduler.h"

namespace rateio::plan::simulate {

inline constexpr size_t kMostSimulatedPods = 1'000'000;

// A gang, or a pod that is in none. It arrives, starts and ends as one.
struct Job {
  // Places in the scenario's list.
  std::vector<uint32_t> pods;
  // From the first arrival. Only a replay has these.
  Duration arrival{0};
  Duration run{0};
};

struct Scenario {
  std::vector<cluster::NodeSpec> nodes;
  std::vector<cluster::TenantSpec> tenants;
  cluster::Rules rules;
  // How long an evicted pod takes to leave.
  Duration grace = std::chrono::seconds(30);
  // A pod's id is its place here.
  std::vector<cluster::Pod> pods;
  // In the order of their last pods.
  std::vector<Job> jobs;
};

size_t count_cards(std::span<const cluster::NodeSpec> nodes);

// The least that each pod would be charged. One that no card can serve counts as it asks.
std::vector<cluster::Amount> demands_of(const Scenario& scenario, const cluster::Fleet& fleet);

// A kind of pod, and how many there are.
struct Common {
  cluster::Ask ask;
  cluster::Shape shape;
  size_t pods = 0;
};

// The most common first. Without `by_host_memory`, pods that differ only in that are of one kind,
// which asks for none.
std::vector<Common> common_pods(const Scenario& scenario, const cluster::Fleet& fleet,
                                bool by_host_memory);

}  // namespace rateio::plan::simulate
