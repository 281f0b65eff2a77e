// The packers that a simulation compares. All are under the same queues, quotas and MIG rules.
#pragma once

#include <array>

#include "plan/simulate/scenario.h"

namespace rateio::plan::simulate {

enum class Policy : uint8_t { kRateio, kFgd, kBestFit, kFirstFit };

inline constexpr auto kPolicyNames =
    std::to_array<std::string_view>({"rateio", "fgd", "best-fit", "first-fit"});

// Whether it settles its many ties by a fixed random order of the nodes.
constexpr bool wants_shuffled_nodes(Policy policy) {
  return policy == Policy::kFgd || policy == Policy::kBestFit;
}

// Only FGD looks at the scenario's pods: it is told their mix in advance.
std::unique_ptr<cluster::Packer> make_packer(Policy policy, const Scenario& scenario,
                                             const cluster::Fleet& fleet);

}  // namespace rateio::plan::simulate
