#include "plan/simulate/fairness.h"

#include <algorithm>

namespace rateio::plan::simulate {
namespace {

struct Claim {
  size_t tenant = 0;
  double guaranteed = 0;
  double beyond = 0;
  double weight = 0;
};

void divide(std::vector<Claim>& claims, double cards, std::vector<double>& parts) {
  double guaranteed = 0;
  double weight = 0;
  for (const Claim& claim : claims) {
    guaranteed += claim.guaranteed;
    weight += claim.weight;
  }
  const double kept = guaranteed > cards ? cards / guaranteed : 1;
  double rest = std::max(0.0, cards - guaranteed);
  // Those that want little leave the more for the others.
  std::ranges::sort(claims, {}, [](const Claim& claim) { return claim.beyond / claim.weight; });
  for (const Claim& claim : claims) {
    const double borrowed = std::min(claim.beyond, rest * claim.weight / weight);
    parts[claim.tenant] = kept * claim.guaranteed + borrowed;
    rest -= borrowed;
    weight -= claim.weight;
  }
}

}  // namespace

std::vector<double> entitlements(const cluster::Tenants& tenants, std::span<const double> asked,
                                 double cards) {
  // The last stands for the whole cluster. A parent comes before its children.
  const size_t top = tenants.size();
  std::vector<std::vector<Claim>> claims(top + 1);
  std::vector<double> wanted(asked.begin(), asked.end());
  wanted.push_back(0);
  for (size_t i = top; i-- > 0;) {
    const auto id = static_cast<TenantId>(i);
    const cluster::TenantSpec& spec = tenants.spec(id);
    if (const auto limit = tenants.limit(id, std::nullopt))
      wanted[i] = std::min(wanted[i], limit->cards());
    const double guaranteed = std::min(wanted[i], tenants.whole_guarantee(id).cards());
    const size_t parent = spec.parent ? index_of(*spec.parent) : top;
    wanted[parent] += wanted[i];
    claims[parent].push_back(
        {i, guaranteed, wanted[i] - guaranteed, static_cast<double>(spec.weight)});
  }
  std::vector<double> parts(top);
  divide(claims[top], cards, parts);
  for (size_t i = 0; i < top; ++i) divide(claims[i], parts[i], parts);
  return parts;
}

std::optional<double> jain_index(std::span<const double> values) {
  double sum = 0;
  double squares = 0;
  for (const double value : values) {
    sum += value;
    squares += value * value;
  }
  if (values.size() < 2 || squares == 0) return std::nullopt;
  return sum * sum / (static_cast<double>(values.size()) * squares);
}

}  // namespace rateio::plan::simulate
