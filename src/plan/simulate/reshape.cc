#include "plan/simulate/reshape.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <set>

#include "load/arrivals.h"

namespace rateio::plan::simulate {
namespace {

// The standard library's own ways differ between its versions, and a seed should not.
size_t draw_below(load::Random& random, size_t count) { return random() % count; }

std::vector<uint32_t> random_order(size_t count, load::Random& random) {
  std::vector<uint32_t> order(count);
  std::ranges::iota(order, 0U);
  for (size_t i = count; i > 1; --i) std::swap(order[i - 1], order[draw_below(random, i)]);
  return order;
}

// The nodes of each type.
std::vector<NodeOrder> types_of(std::span<const cluster::NodeSpec> nodes) {
  std::map<std::tuple<uint32_t, uint32_t, size_t, std::string_view, uint32_t, ptrdiff_t>, size_t>
      places;
  std::vector<NodeOrder> types;
  for (uint32_t i = 0; i < nodes.size(); ++i) {
    const auto& cards = nodes[i].cards;
    const std::tuple key{
        nodes[i].cpu_milli,
        nodes[i].host_mib,
        cards.size(),
        cards.empty() ? std::string_view() : cards.front().model,
        cards.empty() ? 0 : cards.front().mib,
        std::ranges::count_if(cards, [](const auto& card) { return card.profiles.empty(); })};
    const auto [place, added] = places.emplace(key, types.size());
    if (added) types.emplace_back();
    types[place->second].push_back(i);
  }
  return types;
}

}  // namespace

Result<NodeOrder> resized(std::span<const cluster::NodeSpec> nodes, size_t cards) {
  const std::vector<NodeOrder> types = types_of(nodes);
  // Seats go to parties in the same way (Sainte-Laguë): a type's next node is due once the cluster
  // has grown to where half of it would be there.
  using Due = std::pair<double, size_t>;
  std::priority_queue<Due, std::vector<Due>, std::greater<>> due;
  std::vector<size_t> taken(types.size());
  const auto enqueue = [&](size_t type) {
    due.emplace((static_cast<double>(taken[type]) + 0.5) / static_cast<double>(types[type].size()),
                type);
  };
  size_t smallest = cluster::kMostCardsOnNode;
  for (size_t type = 0; type < types.size(); ++type) {
    enqueue(type);
    if (const size_t own = nodes[types[type][0]].cards.size()) smallest = std::min(smallest, own);
  }
  NodeOrder order;
  for (size_t has = 0; has < cards;) {
    const size_t type = due.top().second;
    due.pop();
    const uint32_t node = types[type][taken[type] % types[type].size()];
    if (nodes[node].cards.size() > std::max(cards - has, smallest)) continue;
    if (order.size() == cluster::kMostNodes) {
      return fail(Code::kInvalid, "{} cards take more than the limit of {} nodes", cards,
                  order.size());
    }
    has += nodes[node].cards.size();
    order.push_back(node);
    ++taken[type];
    enqueue(type);
  }
  std::ranges::sort(order);
  return order;
}

NodeOrder shuffled(size_t nodes, uint64_t seed) {
  load::Random random = load::make_random(seed, "nodes", "order");
  return random_order(nodes, random);
}

std::vector<cluster::NodeSpec> nodes_in(std::span<const cluster::NodeSpec> nodes,
                                        const NodeOrder& order) {
  std::vector<cluster::NodeSpec> picked;
  std::vector<uint32_t> copies(nodes.size());
  for (const uint32_t index : order) {
    picked.push_back(nodes[index]);
    if (++copies[index] > 1) picked.back().name += fmt::format("~{}", copies[index]);
  }
  return picked;
}

Scenario with_nodes(Scenario scenario, const NodeOrder& order) {
  using List = std::shared_ptr<const std::vector<cluster::NodeId>>;
  std::vector<std::vector<cluster::NodeId>> copies(scenario.nodes.size());
  for (uint32_t i = 0; i < order.size(); ++i) copies[order[i]].push_back(cluster::NodeId{i});
  std::map<List, List> lists;
  for (cluster::Pod& pod : scenario.pods) {
    if (!pod.nodes) continue;
    List& list = lists[pod.nodes];
    if (!list) {
      std::set<cluster::NodeId> ids;
      for (const auto id : *pod.nodes)
        ids.insert(copies[index_of(id)].begin(), copies[index_of(id)].end());
      list = std::make_shared<const std::vector<cluster::NodeId>>(ids.begin(), ids.end());
    }
    pod.nodes = list;
  }
  scenario.nodes = nodes_in(scenario.nodes, order);
  return scenario;
}

Result<Scenario> inflated(const Scenario& scenario, const cluster::Fleet& fleet, double load,
                          uint64_t seed) {
  const std::vector<cluster::Amount> demands = demands_of(scenario, fleet);
  std::vector<double> cards;
  for (const Job& job : scenario.jobs) {
    cluster::Amount sum;
    for (const uint32_t pod : job.pods) sum += demands[pod];
    cards.push_back(sum.cards());
  }
  double total = std::ranges::fold_left(cards, 0.0, std::plus());
  // A little more, for what the sums lose to rounding.
  const double wanted = load * fleet.capacity().cards() + 1e-7;
  if (total == 0) return fail(Code::kInvalid, "no pod asks for a card");
  if (wanted / total * static_cast<double>(scenario.pods.size()) > kMostSimulatedPods) {
    return fail(Code::kInvalid, "it would take more than the limit of {} pods", kMostSimulatedPods);
  }
  load::Random random = load::make_random(seed, "pods", "order");
  std::vector<uint32_t> order = random_order(cards.size(), random);
  const bool grows = total <= wanted;
  for (; total > wanted; order.pop_back()) total -= cards[order.back()];
  while (grows && order.size() < kMostSimulatedPods) {
    const size_t job = draw_below(random, cards.size());
    total += cards[job];
    if (total > wanted) break;
    order.push_back(job);
  }

  if (order.empty())
    return fail(Code::kInvalid, "a single job asks for more than --inflate allows");
  Scenario made{scenario.nodes, scenario.tenants, scenario.rules, scenario.grace};
  for (const uint32_t index : order) {
    Job& job = made.jobs.emplace_back();
    for (const uint32_t source : scenario.jobs[index].pods) {
      job.pods.push_back(made.pods.size());
      cluster::Pod& pod = made.pods.emplace_back(scenario.pods[source]);
      pod.id = cluster::PodId{job.pods.back()};
      if (!pod.gang.empty()) pod.gang += fmt::format("~{}", made.jobs.size());
    }
  }
  return made;
}

std::vector<cluster::TenantSpec> equal_tenants(size_t count, cluster::Amount cards) {
  const cluster::Amount each{cards.millionths / static_cast<int64_t>(count)};
  std::vector<cluster::TenantSpec> tenants;
  for (size_t i = 1; i <= count; ++i) {
    tenants.push_back({.name = fmt::format("tenant-{}", i), .quotas = {{.guarantee = each}}});
  }
  return tenants;
}

void deal_to_tenants(Scenario& scenario, uint64_t seed) {
  std::set<TenantId> unmarked;
  for (uint32_t i = 0; i < scenario.tenants.size(); ++i) {
    unmarked.insert(TenantId{i});
    if (const auto parent = scenario.tenants[i].parent) unmarked.erase(*parent);
  }
  const std::vector leaves(unmarked.begin(), unmarked.end());
  load::Random random = load::make_random(seed, "pods", "tenant");
  for (const Job& job : scenario.jobs) {
    const TenantId tenant = leaves[draw_below(random, leaves.size())];
    for (const uint32_t pod : job.pods) scenario.pods[pod].tenant = tenant;
  }
}

}  // namespace rateio::plan::simulate
