#include "plan/sharing/turns.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "plan/sharing/offers.h"
#include "plan/sharing/pool_check.h"

namespace rateio::plan::sharing {
namespace {

struct Portion {
  size_t service = 0;
  double share = 1;
};

// Cards that serve their portions from one queue.
struct Group {
  std::vector<Portion> portions;
  uint32_t cards = 1;
  // There are so many like it.
  uint32_t copies = 1;
  // Under time-slicing, a model that fills a card runs as it would on a dedicated one.
  std::optional<Offer> whole;
  // By portion, at the stated rates, once it has been checked.
  std::vector<Outcome> outcomes;
};

bool are_on_time(std::span<const Outcome> outcomes) {
  return std::ranges::all_of(
      outcomes, [](const Outcome& outcome) { return outcome.attainment() >= kAttainment; });
}

uint32_t cards_of(std::span<const Group> groups) {
  uint32_t cards = 0;
  for (const Group& group : groups) cards += group.cards * group.copies;
  return cards;
}

// The row of one process on the whole device that serves most. A batch that takes over half of the
// SLO would make those that wait for it late, so it is the last resort.
std::optional<serving::Measurement> row_for_turns(const Problem& problem, const Service& service) {
  std::optional<serving::Measurement> best;
  const auto rank = [&](const serving::Measurement& row) {
    const bool is_short = 2 * row.run_time() <= service.workload.slo;
    return std::pair(is_short, is_short ? row.throughput : -to_seconds(row.run_time()));
  };
  for (const serving::Measurement& row : service.profile.rows) {
    const Bytes memory = problem.model_memory(service, row) + problem.context_memory();
    if (row.slices == service.profile.largest_size() && row.processes == 1 &&
        problem.is_within_budget(service, row) &&
        memory <= problem.hardware.memory.value_or(memory) && (!best || rank(row) > rank(*best))) {
      best = row;
    }
  }
  return best;
}

class Turns {
 public:
  Turns(const Problem& problem, Strategy strategy, std::span<const double> loads, bool may_split)
      : problem_(problem), strategy_(strategy), loads_(loads), may_split_(may_split) {}

  Option plan() {
    for (const Service& service : problem_.services) {
      const auto row = row_for_turns(problem_, service);
      if (!row) return cannot_serve(service);
      rows_.push_back(*row);
    }
    // Models with like SLOs go together, since the tightest on a card limits all its batches.
    std::vector<size_t> order(rows_.size());
    std::ranges::iota(order, 0);
    std::ranges::stable_sort(order, {},
                             [&](size_t i) { return problem_.services[i].workload.slo; });
    for (const size_t service : order) {
      if (const std::optional<Option> failure = add(service)) return *failure;
    }
    std::vector<Group> groups = settle();
    if (strategy_ == Strategy::kPool) {
      if (std::optional<Group> joined = join_cards(cards_of(groups)); joined && check(*joined)) {
        groups = {*joined};
      }
    }
    if (cards_of(groups) > kMostCards) return {strategy_, too_many_cards()};
    Option option = describe(groups);
    if (strategy_ == Strategy::kPool && groups.front().cards == 1) choose_servers(option);
    return option;
  }

 private:
  // The search gave each card a fixed share of a model. A server of several cards has one queue
  // instead, from which a model may take more of a shared card than that, and starve the others
  // there. Where it does, each card gets a server of its own, which is what was searched.
  void choose_servers(Option& option) const {
    if (std::min(option.cards, option.cards_per_machine) == 1) return;
    const std::vector<double> stated(loads_.size(), 1);
    std::optional<std::vector<Score>> scores = check_pool(problem_, option, loads_);
    if (scores && !std::ranges::equal(loads_, stated))
      scores = check_pool(problem_, option, stated);
    if (scores) {
      option.scores = *std::move(scores);
    } else {
      option.cards_per_machine = 1;
      option.needs_a_server_a_card = true;
    }
  }

  Option cannot_serve(const Service& service) const {
    return {strategy_, "no measured batch of " + quote(service.workload.model) +
                           " in one process on the whole device both fits and keeps its SLO"};
  }

  // The part of a card's time that all of a model's requests take at the least.
  double busy_with(size_t service) const {
    return problem_.services[service].workload.rate * loads_[service] /
           (rows_[service].throughput * problem_.hardware.lanes);
  }

  double busy_with(const Group& group) const {
    double busy = 0;
    for (const Portion& portion : group.portions)
      busy += portion.share * busy_with(portion.service);
    return busy;
  }

  Bytes memory_of(size_t service) const {
    const Bytes context = strategy_ == Strategy::kPool ? Bytes() : problem_.context_memory();
    return problem_.model_memory(problem_.services[service], rows_[service]) + context;
  }

  bool fits(const Group& group) const {
    Bytes memory = strategy_ == Strategy::kPool ? problem_.context_memory() : Bytes();
    for (const Portion& portion : group.portions) memory = memory + memory_of(portion.service);
    return memory <= problem_.hardware.memory.value_or(memory) &&
           busy_with(group) <= group.cards * (1 + 1e-9);
  }

  std::vector<Server> servers_of(const Group& group, bool with_headroom) const {
    std::vector<Server> servers;
    for (const auto& [service, share] : group.portions) {
      servers.push_back(make_server(problem_, service, rows_[service]));
      servers.back().stream.share = share;
      servers.back().stream.load = with_headroom ? loads_[service] : 1;
    }
    return servers;
  }

  Window window_of(const Group& group, std::span<const Server> servers) const {
    return window_for(servers, problem_.assumptions.requests * std::sqrt(group.cards));
  }

  serving::Served simulate(const Group& group, std::span<const Server> servers,
                           const Window& window) const {
    if (strategy_ == Strategy::kTimeSlice) {
      return simulate_time_slices(servers, window, problem_.assumptions);
    }
    return simulate_pool(deployment_of(problem_, servers, group.cards), servers, window,
                         problem_.assumptions.seed);
  }

  // With the headroom.
  bool holds(const Group& group) const {
    if (!fits(group)) return false;
    const std::vector<Server> servers = servers_of(group, true);
    const Window window = window_of(group, servers);
    const double length = window.end - window.start;
    // An overloaded pool is the slowest to simulate, and its first requests give it away.
    const serving::Served first = simulate(group, servers, {length / 30, length / 6});
    Duration longest_run{};
    for (size_t i = 0; i < servers.size(); ++i) {
      const auto late = static_cast<double>(first.models[i].requests - first.models[i].on_time);
      if (late > 1 + (1 - kAttainment) * servers[i].stream.rate() * length) return false;
      longest_run = std::max(longest_run, servers[i].timing.curve(servers[i].batch));
    }
    const serving::Served served = simulate(group, servers, window);
    const bool is_steady = to_seconds(served.length - 3 * longest_run) <= 1.03 * length;
    return are_on_time(served.models) && (is_steady || !window.is_short);
  }

  // At the stated rates, for the report.
  bool check(Group& group) const {
    if (group.whole) {
      const auto [service, share] = group.portions.front();
      group.outcomes = {simulate_offer(problem_, service, *group.whole, share)};
    } else {
      const std::vector<Server> servers = servers_of(group, false);
      group.outcomes = simulate(group, servers, window_of(group, servers)).models;
    }
    return are_on_time(group.outcomes);
  }

  // Checks every card. One that held with the headroom can still miss by chance, and then gives up
  // its last model.
  std::vector<Group> settle() {
    std::vector<Group> settled = std::move(filled_);
    for (Group& group : settled) check(group);
    while (!shared_.empty()) {
      for (Group& group : std::exchange(shared_, {})) {
        for (; !check(group) && group.portions.size() > 1; group.portions.pop_back()) {
          share_out(group.portions.back());
        }
        settled.push_back(std::move(group));
      }
    }
    return settled;
  }

  bool holds_with(Group group, Portion portion) const {
    group.portions.push_back(portion);
    return holds(group);
  }

  // The model fills as many cards as it can, and the rest of it joins others. None if that worked.
  std::optional<Option> add(size_t service) {
    const double alone =
        highest_that_holds(0, std::min(1.0, 1 / busy_with(service)),
                           [&](double share) { return holds_with({}, {service, share}); });
    Group full{.portions = {{service, alone}}};
    if (strategy_ == Strategy::kTimeSlice && alone < 1) {
      const auto sizes = part_sizes(problem_.hardware, Strategy::kDedicated);
      for (const Offer& offer : find_offers(problem_, service, sizes, loads_[service], false)) {
        if (offer.share > alone) full = {.portions = {{service, offer.share}}, .whole = offer};
      }
    }
    double& each = full.portions.front().share;
    if (each == 0) return cannot_serve(problem_.services[service]);
    if (1 / each > kMostCards) return Option{strategy_, too_many_cards()};
    full.copies = static_cast<uint32_t>(std::ceil(1 / each - 1e-9)) - 1;
    const double rest = 1 - full.copies * each;
    if (rest > alone + 1e-9 || (!may_split_ && full.copies > 0)) {
      each = 1.0 / ++full.copies;
    } else {
      share_out({service, rest});
    }
    if (full.copies > 0) filled_.push_back(std::move(full));
    return std::nullopt;
  }

  void share_out(Portion portion) {
    // Each costs a simulation, and the cards before these hold much tighter SLOs.
    constexpr size_t kMostTried = 3;
    // Less is not worth a copy of the model.
    constexpr double kLeastBusy = 0.05;
    for (size_t back = 1; back <= std::min(kMostTried, shared_.size()); ++back) {
      Group& card = shared_[shared_.size() - back];
      if (!holds_with(card, portion)) continue;
      card.portions.push_back(portion);
      return;
    }
    if (may_split_ && !shared_.empty()) {
      Group& card = shared_.back();
      const double busy = busy_with(portion.service);
      const double least = kLeastBusy / busy;
      const double part = highest_that_holds(
          least, std::min(0.95 * portion.share, (1 - busy_with(card)) / busy),
          [&](double share) { return holds_with(card, {portion.service, share}); });
      if (part > least) {
        card.portions.push_back({portion.service, part});
        portion.share -= part;
      }
    }
    shared_.push_back({.portions = {portion}});
  }

  // One server's cards can also all serve every model, which evens bursts out. None unless that
  // takes fewer than `cards`.
  std::optional<Group> join_cards(uint32_t cards) const {
    // The scheduler's work grows with the copies, and on busier cards its batches get too small.
    constexpr size_t kMostCopies = 128;
    constexpr double kMostBusy = 0.7;
    const auto machines_of = [&](uint32_t total) {
      const uint32_t machines = (total - 1) / problem_.assumptions.cards_per_machine + 1;
      Group group{.cards = total / machines, .copies = machines};
      for (size_t i = 0; i < rows_.size(); ++i) group.portions.push_back({i, 1.0 / machines});
      return group;
    };
    std::optional<Group> best;
    for (uint32_t too_few = 0, next = cards - 1; next > too_few; next = (too_few + cards) / 2) {
      Group group = machines_of(next);
      if (group.cards * rows_.size() <= kMostCopies &&
          busy_with(group) <= kMostBusy * group.cards && holds(group)) {
        cards = group.cards * group.copies;
        best = std::move(group);
      } else {
        too_few = next;
      }
    }
    return best;
  }

  Replica replica_of(const Group& group, const Portion& portion, uint32_t card) const {
    const double part = portion.share * busy_with(portion.service) / busy_with(group);
    return {.service = portion.service,
            .card = card,
            .share = portion.share / group.cards,
            .row = group.whole ? group.whole->row : rows_[portion.service],
            .memory = group.whole ? group.whole->memory : memory_of(portion.service),
            .percent = std::max(1U, static_cast<uint32_t>(100 * part + 1e-9)),
            .is_whole = strategy_ == Strategy::kTimeSlice && group.portions.size() == 1};
  }

  Option describe(std::span<const Group> groups) const {
    Option option{.strategy = strategy_,
                  .cards_per_machine = groups.front().cards > 1
                                           ? groups.front().cards
                                           : problem_.assumptions.cards_per_machine,
                  .scores = std::vector<Score>(rows_.size())};
    for (const Group& group : groups) {
      for (size_t i = 0; i < group.portions.size(); ++i) {
        const Portion& portion = group.portions[i];
        option.scores[portion.service].add(group.outcomes[i], portion.share * group.copies);
      }
      for (uint32_t i = 0; i < group.cards * group.copies; ++i, ++option.cards) {
        for (const Portion& portion : group.portions) {
          option.replicas.push_back(replica_of(group, portion, option.cards));
        }
      }
    }
    return option;
  }

  const Problem& problem_;
  Strategy strategy_;
  std::span<const double> loads_;
  // Whether a card that is shared may have only a part of a model's requests.
  bool may_split_;
  // By service.
  std::vector<serving::Measurement> rows_;
  // Cards that one model fills, and those that may take more.
  std::vector<Group> filled_;
  std::vector<Group> shared_;
};

}  // namespace

Option plan_turns(const Problem& problem, Strategy strategy, std::span<const double> loads) {
  Option option = Turns(problem, strategy, loads, /*may_split=*/true).plan();
  if (!option.needs_a_server_a_card) return option;
  // A model that is wholly on a shared card, or on none, can take no more of it than was planned.
  Option whole = Turns(problem, strategy, loads, /*may_split=*/false).plan();
  const bool is_as_good =
      whole.meets_slo() && !whole.needs_a_server_a_card && whole.cards <= option.cards;
  return is_as_good ? whole : option;
}

double highest_pool_rate(const Problem& problem) {
  using Pattern = load::Arrivals::Pattern;
  std::vector<Server> servers;
  std::vector<load::Arrivals> arrivals;
  Bytes memory = problem.context_memory();
  for (const Service& service : problem.services) {
    const std::optional<serving::Measurement> row = row_for_turns(problem, service);
    if (!row) return 0;
    memory = memory + problem.model_memory(service, *row);
    servers.push_back(make_server(problem, servers.size(), *row));
    const Workload& workload = service.workload;
    const double spread = workload.burstiness.value_or(problem.assumptions.burstiness);
    arrivals.push_back({workload.trace ? Pattern::kTrace : pattern_of(spread), workload.rate,
                        workload.rate, spread, workload.trace});
  }
  if (memory > problem.hardware.memory.value_or(memory)) return 0;
  return problem.total_rate() *
         serving::highest_scale(deployment_of(problem, servers, 1), arrivals,
                                {.attainment = kAttainment,
                                 .requests = size_t{2} * problem.assumptions.requests,
                                 .seed = problem.assumptions.seed});
}

}  // namespace rateio::plan::sharing
