#include "cluster/mix.h"

#include <algorithm>
#include <cmath>

namespace rateio::cluster {

void Mix::add(const Ask& ask, Class rank, const Shape& shape) {
  if (shape.cards == 0 || shape.ways.empty()) return;
  const auto [found, added] = parts_.try_emplace({ask, rank});
  if (added) found->second = {shape, shape.least_charge().cards()};
  found->second.weight += 1;
}

void Mix::age(uint32_t pods) {
  const double kept = std::exp2(-static_cast<double>(pods) / kMixHalfLife);
  std::vector<decltype(parts_)::iterator> all;
  for (auto part = parts_.begin(); part != parts_.end(); ++part) {
    part->second.weight *= kept;
    all.push_back(part);
  }
  std::ranges::stable_sort(all, std::greater(), [](auto part) { return part->second.weight; });
  // Twenty half-lives on, a pod is forgotten even where there is room for it.
  while (!all.empty() && (all.size() > kMostMixShapes || all.back()->second.weight < 1e-6)) {
    parts_.erase(all.back());
    all.pop_back();
  }
}

double Mix::demand() const {
  double total = 0;
  for (const Part& part : parts()) total += part.weight * part.cards;
  return total;
}

}  // namespace rateio::cluster
