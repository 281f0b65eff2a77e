#include "plan/simulate/scenario.h"

#include <algorithm>
#include <map>

namespace rateio::plan::simulate {

size_t count_cards(std::span<const cluster::NodeSpec> nodes) {
  size_t cards = 0;
  for (const cluster::NodeSpec& node : nodes) cards += node.cards.size();
  return cards;
}

std::vector<cluster::Amount> demands_of(const Scenario& scenario, const cluster::Fleet& fleet) {
  std::vector<cluster::Amount> demands;
  demands.reserve(scenario.pods.size());
  for (const cluster::Pod& pod : scenario.pods) {
    const cluster::Shape shape = shape_of(pod.ask, pod.rank, scenario.rules.isolation, fleet);
    const int64_t milli = pod.ask.compute_milli > 0 ? pod.ask.compute_milli : cluster::kWholeCard;
    demands.push_back(shape.ways.empty() ? cluster::Amount{1000 * milli} * pod.ask.cards
                                         : shape.least_charge());
  }
  return demands;
}

std::vector<Common> common_pods(const Scenario& scenario, const cluster::Fleet& fleet,
                                bool by_host_memory) {
  const cluster::IsolationPolicy& policy = scenario.rules.isolation;
  std::map<std::pair<cluster::Ask, std::vector<cluster::Isolation>>, Common> kinds;
  for (const cluster::Pod& pod : scenario.pods) {
    cluster::Ask ask = pod.ask;
    if (!by_host_memory) ask.host_mib = 0;
    const auto [kind, added] = kinds.try_emplace({ask, isolations_of(ask, pod.rank, policy)});
    if (added) kind->second = {ask, shape_of(ask, pod.rank, policy, fleet)};
    ++kind->second.pods;
  }
  std::vector<Common> common;
  common.reserve(kinds.size());
  for (auto& [key, kind] : kinds) common.push_back(std::move(kind));
  std::ranges::stable_sort(common, std::greater(), &Common::pods);
  return common;
}

}  // namespace rateio::plan::simulate
