#include "plan/sharing/comparison.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/phrases.h"
#include "plan/sharing/partition.h"
#include "plan/sharing/turns.h"

namespace rateio::plan::sharing {
namespace {

struct Trait {
  // Of two at one price, the higher is recommended.
  int safety;
  std::string_view protection;
};

// In the order of Strategy.
constexpr auto kTraits = std::to_array<Trait>({
    {4, "Each replica has a device to itself, so no model can slow or crash another"},
    {0, "Models have processes of their own, but nothing limits the time or memory of one"},
    {2, "Models have limits on memory and compute, but a fatal fault reaches all on the card"},
    {3, "The hardware keeps the models' memory, compute and faults apart"},
    {1, "Models share a process, whose scheduler keeps their SLOs; a crash reaches them all"},
});

const Trait& trait_of(Strategy strategy) { return kTraits[static_cast<size_t>(strategy)]; }

bool takes_turns(Strategy strategy) {
  return strategy == Strategy::kTimeSlice || strategy == Strategy::kPool;
}

std::string hardware_obstacle(const Hardware& hardware, Strategy strategy) {
  if (strategy == Strategy::kDedicated || strategy == Strategy::kPool) return "";
  if (!hardware.is_card) return "it needs a card, and the profiles are a CPU's";
  if (strategy == Strategy::kMig && hardware.mig.empty()) {
    return fmt::format("the {} has no MIG", printable(hardware.name));
  }
  return "";
}

std::optional<Unmet> find_unmet(const Problem& problem, size_t index) {
  const Service& service = problem.services[index];
  const std::vector<serving::Measurement>& rows = service.profile.rows;
  const serving::Measurement& quickest =
      *std::ranges::min_element(rows, {}, &serving::Measurement::run_time);
  const Duration slo = service.workload.slo;
  Unmet unmet{index, quickest.run_time() + service.overhead.request + service.overhead.run};
  const std::string start = fmt::format("model {} cannot meet its SLO of {}",
                                        quote(service.workload.model), to_string(slo));
  const auto is_allowed = [&](const auto& row) { return problem.is_within_budget(service, row); };
  const Duration stated = std::ranges::min(rows, {}, &serving::Measurement::latency).latency;
  const std::optional<double> budget = problem.assumptions.latency_budget;
  Bytes least = problem.model_memory(service, quickest);
  for (const auto& row : rows) least = std::min(least, problem.model_memory(service, row));
  least = least + problem.context_memory();

  if (unmet.best_latency > slo || (!budget && stated >= slo)) {
    unmet.best_latency = std::max(unmet.best_latency, stated);
    unmet.reason = fmt::format("{}: the best that can be had is {:.3g} ms, with no wait", start,
                               1000 * to_seconds(unmet.best_latency));
  } else if (budget && std::ranges::none_of(rows, is_allowed)) {
    unmet.reason = fmt::format(
        "{} within --latency-budget {:g}: its quickest batch takes {}, so the best that can be had "
        "is an SLO above {:.3g} ms",
        start, *budget, to_string(stated), 1000 * to_seconds(stated) / *budget);
  } else if (least > problem.hardware.memory.value_or(least)) {
    unmet.reason = fmt::format("{}: it needs {}, and the device has {}", start, to_string(least),
                               to_string(*problem.hardware.memory));
  } else {
    return std::nullopt;
  }
  return unmet;
}

std::string cards_phrase(const Problem& problem, uint32_t cards) {
  return cluster::count_text(cards, problem.hardware.is_card ? "card" : "device");
}

// What the user should know of the options that have fewer cards than the one recommended.
std::string passed_over(const Problem& problem, const Comparison& comparison, uint32_t cards) {
  std::string text;
  for (const Option& option : comparison.options) {
    if (!option.is_feasible() || option.cards >= cards) continue;
    const std::string start = fmt::format(" {} takes {}, but", name_of(option.strategy),
                                          cards_phrase(problem, option.cards));
    if (!option.meets_slo()) {
      const bool is_by_rule = problem.assumptions.is_by_rule && !takes_turns(option.strategy);
      text += fmt::format("{} one model is only {:.1f}% on time{}.", start,
                          std::floor(1000 * option.attainment()) / 10,
                          is_by_rule ? " (--sizing simulation would grow it)" : "");
    } else if (isolation_of(option.strategy) < problem.assumptions.isolation) {
      text += start + " has less isolation than --isolation asks.";
    }
  }
  return text;
}

}  // namespace

Isolation isolation_of(Strategy strategy) {
  if (strategy == Strategy::kPool) return Isolation::kNone;
  return strategy == Strategy::kMig || strategy == Strategy::kDedicated ? Isolation::kHardware
                                                                        : Isolation::kProcess;
}

Option plan_option(const Problem& problem, Strategy strategy) {
  if (std::string obstacle = hardware_obstacle(problem.hardware, strategy); !obstacle.empty()) {
    return {strategy, std::move(obstacle)};
  }
  const auto plan = takes_turns(strategy) ? plan_turns : plan_partition;
  std::vector<double> loads(problem.services.size(), 1 + problem.assumptions.headroom);
  Option option = plan(problem, strategy, loads);
  if (problem.assumptions.is_by_rule && !takes_turns(strategy)) return option;
  // Each part was tried before it was chosen, so only chance makes the whole miss.
  for (const double growth : {1.05, 1.15, 1.5}) {
    if (!option.is_feasible() || option.meets_slo()) break;
    for (size_t i = 0; i < loads.size(); ++i) loads[i] *= option.scores[i].is_met() ? 1 : growth;
    Option grown = plan(problem, strategy, loads);
    if (!grown.is_feasible()) break;
    option = std::move(grown);
  }
  return option;
}

void recommend(const Problem& problem, Comparison& comparison) {
  std::vector<const Option*> fit;
  for (const Option& option : comparison.options) {
    if (option.meets_slo() && isolation_of(option.strategy) >= problem.assumptions.isolation) {
      fit.push_back(&option);
    }
  }
  if (fit.empty()) {
    comparison.reason = "No option will do." + passed_over(problem, comparison, UINT32_MAX);
    return;
  }
  const auto safety = [](const Option* option) { return trait_of(option->strategy).safety; };
  const Option* cheapest = std::ranges::min(
      fit, {}, [&](const Option* option) { return std::pair(option->cards, -safety(option)); });
  const double most = cheapest->cards * (1 + problem.assumptions.isolation_premium) + 1e-9;
  const Option* chosen = std::ranges::max(
      fit, {}, [&](const Option* option) { return option->cards <= most ? safety(option) : -1; });
  comparison.recommended = chosen->strategy;
  std::string& reason = comparison.reason;
  reason = "It meets every SLO on " + cards_phrase(problem, chosen->cards);
  if (chosen != cheapest) {
    reason += fmt::format(", and isolates better than {} on {}", name_of(cheapest->strategy),
                          cheapest->cards);
  } else if (fit.size() > 1) {
    const bool is_tied = std::ranges::count(fit, chosen->cards, &Option::cards) > 1;
    reason += is_tied ? ", and isolates best of those that take as few" : ", the fewest that do";
  }
  reason += fmt::format(". {}.", trait_of(chosen->strategy).protection);
  std::erase_if(fit, [&](const Option* option) {
    return isolation_of(option->strategy) <= isolation_of(chosen->strategy);
  });
  if (!fit.empty()) {
    const Option* safer = std::ranges::min(
        fit, {}, [&](const Option* option) { return std::pair(option->cards, -safety(option)); });
    reason += fmt::format(" For more isolation, {} takes {}.", name_of(safer->strategy),
                          cards_phrase(problem, safer->cards));
  }
  reason += passed_over(problem, comparison, chosen->cards);
}

Comparison compare(const Problem& problem, std::span<const Strategy> strategies) {
  Comparison comparison;
  for (size_t i = 0; i < problem.services.size(); ++i) {
    if (auto unmet = find_unmet(problem, i)) comparison.unmet.push_back(*std::move(unmet));
  }
  for (const Strategy strategy : strategies) {
    comparison.options.push_back(comparison.unmet.empty()
                                     ? plan_option(problem, strategy)
                                     : Option{strategy, comparison.unmet.front().reason});
  }
  recommend(problem, comparison);
  return comparison;
}

std::optional<Remainder> compare_remainder(const Problem& problem, const Comparison& comparison) {
  Remainder rest{.problem = {problem.hardware, problem.assumptions}};
  for (size_t i = 0; i < problem.services.size(); ++i) {
    if (std::ranges::contains(comparison.unmet, i, &Unmet::service)) continue;
    rest.problem.services.push_back(problem.services[i]);
  }
  if (comparison.unmet.empty() || rest.problem.services.empty()) return std::nullopt;
  std::vector<Strategy> strategies;
  strategies.reserve(comparison.options.size());
  for (const Option& option : comparison.options) strategies.push_back(option.strategy);
  rest.comparison = compare(rest.problem, strategies);
  return rest;
}

const Option* chosen_option(const Comparison& comparison) {
  for (const Option& option : comparison.options) {
    const bool is_asked_for = comparison.options.size() == 1 && option.is_feasible();
    if (is_asked_for || option.strategy == comparison.recommended) return &option;
  }
  return nullptr;
}

}  // namespace rateio::plan::sharing
