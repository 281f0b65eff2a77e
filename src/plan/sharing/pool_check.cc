#include "plan/sharing/pool_check.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace rateio::plan::sharing {
namespace {

// A model on one machine.
struct Copies {
  size_t service = 0;
  double share = 0;
  std::vector<uint32_t> cards;

  friend auto operator<=>(const Copies&, const Copies&) = default;
};

// Models that reach each other through the cards that they share. Those are numbered from zero.
using Linked = std::vector<Copies>;

std::vector<Copies> copies_in(std::span<const Replica> machine) {
  std::vector<Copies> models;
  for (const Replica& replica : machine) {
    auto model = std::ranges::find(models, replica.service, &Copies::service);
    if (model == models.end()) model = models.insert(model, {.service = replica.service});
    model->share = std::min(1.0, model->share + replica.share);
    model->cards.push_back(replica.card);
  }
  return models;
}

// Takes out the first of `models`, and all that are linked to it.
Linked take_linked(std::vector<Copies>& models) {
  Linked linked;
  std::set<uint32_t> cards;
  const auto is_linked = [&](const Copies& model) {
    return std::ranges::any_of(model.cards, [&](uint32_t card) { return cards.contains(card); });
  };
  for (auto next = models.begin(); next != models.end();
       next = std::ranges::find_if(models, is_linked)) {
    cards.insert(next->cards.begin(), next->cards.end());
    linked.push_back(std::move(*next));
    models.erase(next);
  }
  for (Copies& model : linked) {
    for (uint32_t& card : model.cards) card = std::distance(cards.begin(), cards.find(card));
  }
  return linked;
}

// With how often each occurs, since a large plan is mostly machines that one model fills.
std::map<Linked, uint32_t> linked_in(const Option& option) {
  const auto is_same_machine = [&](const Replica& one, const Replica& other) {
    return one.card / option.cards_per_machine == other.card / option.cards_per_machine;
  };
  std::map<Linked, uint32_t> counts;
  for (const auto machine : option.replicas | std::views::chunk_by(is_same_machine)) {
    for (std::vector<Copies> models = copies_in(machine); !models.empty();) {
      ++counts[take_linked(models)];
    }
  }
  return counts;
}

}  // namespace

serving::Deployment deployment_of(const Problem& problem, std::span<const Server> servers,
                                  uint32_t cards) {
  serving::Deployment deployment;
  deployment.devices.assign(cards, {problem.hardware.lanes, problem.hardware.is_card});
  for (const Server& server : servers) {
    deployment.models.push_back(
        {.timing = server.timing, .slo = server.slo, .max_batch = server.batch});
  }
  return deployment;
}

serving::Served simulate_pool(const serving::Deployment& deployment,
                              std::span<const Server> servers, const Window& window,
                              uint64_t seed) {
  std::vector<serving::Requests> all;
  for (const Server& server : servers) {
    serving::Requests& requests = all.emplace_back();
    for (uint64_t i = 0; server.stream.at(i) < window.end; ++i) {
      const double time = server.stream.at(i);
      requests.arrivals.emplace_back(Duration(std::llround(time * 1e9)));
      if (time < window.start) ++requests.warm_up;
    }
  }
  return serving::simulate_pool(deployment, all, seed);
}

std::optional<std::vector<Score>> check_pool(const Problem& problem, const Option& option,
                                             std::span<const double> loads) {
  std::vector<Score> scores(problem.services.size());
  for (const auto& [linked, count] : linked_in(option)) {
    std::vector<Server> servers;
    uint32_t cards = 0;
    for (const Copies& model : linked) {
      const Replica& any = *std::ranges::find(option.replicas, model.service, &Replica::service);
      servers.push_back(make_server(problem, model.service, any.row));
      servers.back().stream.share = model.share;
      servers.back().stream.load = loads[model.service];
      cards = std::max(cards, model.cards.back() + 1);
    }
    serving::Deployment deployment = deployment_of(problem, servers, cards);
    for (size_t i = 0; i < linked.size(); ++i) deployment.models[i].devices = linked[i].cards;
    // As long as each card was searched for, since a queue that links cards can fall behind slowly.
    const Window window = window_for(servers, problem.assumptions.requests * cards);
    const serving::Served served =
        simulate_pool(deployment, servers, window, problem.assumptions.seed);
    for (size_t i = 0; i < linked.size(); ++i) {
      if (cards > 1 && served.models[i].attainment() < kAttainment) return std::nullopt;
      scores[linked[i].service].add(served.models[i], linked[i].share * count);
    }
  }
  return scores;
}

}  // namespace rateio::plan::sharing
