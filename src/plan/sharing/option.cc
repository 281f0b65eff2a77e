#include "plan/sharing/option.h"

#include <fmt/format.h>

#include <algorithm>

namespace rateio::plan::sharing {

void Score::add(const Outcome& outcome, double share) {
  if (outcome.requests == 0) return;
  weight_ += share;
  on_time_ += share * outcome.attainment();
  requests_ += outcome.requests;
  const double each = share / static_cast<double>(outcome.requests);
  for (const auto& [latency, count] : outcome.latency.buckets()) {
    latencies_.emplace_back(latency, each * static_cast<double>(count));
  }
  std::ranges::sort(latencies_);
}

std::optional<Duration> Score::p99() const {
  double left = 0;
  for (const auto& [latency, weight] : latencies_) left += kAttainment * weight;
  for (const auto& [latency, weight] : latencies_) {
    left -= weight;
    if (left <= 1e-12) return latency;
  }
  return std::nullopt;
}

bool Option::meets_slo() const {
  return is_feasible() && std::ranges::all_of(scores, &Score::is_met);
}

double Option::attainment() const {
  double lowest = is_feasible() ? 1 : 0;
  for (const Score& score : scores) lowest = std::min(lowest, score.attainment());
  return lowest;
}

std::string too_many_cards() {
  return fmt::format("it would take more than the limit of {} cards", kMostCards);
}

}  // namespace rateio::plan::sharing
