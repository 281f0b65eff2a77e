// Plans every way of sharing, and recommends one.
#pragma once

#include <span>

#include "plan/sharing/option.h"

namespace rateio::plan::sharing {

// An SLO that no way of sharing can meet.
struct Unmet {
  size_t service = 0;
  // From arrival to answer, for a request that does not wait.
  Duration best_latency{};
  std::string reason;
};

struct Comparison {
  // In the order asked for.
  std::vector<Option> options;
  std::vector<Unmet> unmet;
  // None where no option meets every SLO with the isolation asked for.
  std::optional<Strategy> recommended;
  std::string reason;
  std::optional<double> highest_rate;
};

// The models whose SLOs can be met, planned without those whose cannot.
struct Remainder {
  Problem problem;
  Comparison comparison;
};

Isolation isolation_of(Strategy strategy);

// A plan that misses an SLO at the stated rates is grown and made again, unless it is by the rule.
Option plan_option(const Problem& problem, Strategy strategy);

// Fills in `recommended` and `reason`.
void recommend(const Problem& problem, Comparison& comparison);

Comparison compare(const Problem& problem, std::span<const Strategy> strategies);

// None unless some of the SLOs are unmet, and some are not.
std::optional<Remainder> compare_remainder(const Problem& problem, const Comparison& comparison);

// The recommended option, or the only one asked for if it has a plan. It may be null.
const Option* chosen_option(const Comparison& comparison);

}  // namespace rateio::plan::sharing
