#include "plan/sharing/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "cluster/phrases.h"
#include "load/page.h"
#include "wire/json_text.h"

namespace rateio::plan::sharing {
namespace {

namespace json = wire::json_text;

constexpr auto kIsolationNames = std::to_array<std::string_view>({"none", "process", "hardware"});

struct Assumed {
  std::string_view flag;
  std::string value;
  std::string meaning;
};

std::string percent_text(double part) { return fmt::format("{:g}%", 100 * part); }

std::vector<Assumed> assumptions_of(const Problem& problem) {
  const Assumptions& assumed = problem.assumptions;
  const auto some = [&](const auto& test) {
    return cluster::count_text(std::ranges::count_if(problem.services, test), "model");
  };
  const std::string unsized =
      some([](const Service& own) { return !own.known_memory(own.profile.rows.front()); });
  const std::string untimed = some([&](const Service& own) {
    return assumed.overhead ||
           own.profile.overhead.request + own.profile.overhead.run == Duration();
  });
  const std::string untraced =
      some([](const Service& own) { return !own.workload.trace && !own.workload.burstiness; });
  std::vector<Assumed> list{
      {"--price", fmt::format("{:g}", problem.price()), "for one device and an hour"},
      {"--headroom", percent_text(assumed.headroom), "more than the rates, at which a plan holds"},
      {"--latency-budget", assumed.latency_budget ? percent_text(*assumed.latency_budget) : "none",
       "of its SLO, which a batch must stay under"},
      {"--sizing", assumed.is_by_rule ? "rule" : "simulation",
       assumed.is_by_rule ? "dedicated, mps and mig go by throughput, and may miss SLOs"
                          : "a replica gets what it serves with 99% on time"},
      {"--burstiness", fmt::format("{:g}", assumed.burstiness),
       "of arrivals, where 1 is Poisson; used for " + untraced},
      {"--overhead", to_string(assumed.overhead.value_or(kUsualOverhead)),
       "for a request outside the model; used for " + untimed},
      {"--model-memory", to_string(assumed.model_memory), "for a copy; used for " + unsized}};
  if (problem.hardware.is_card) {
    list.insert(
        list.end(),
        {{"--context-memory", to_string(assumed.context_memory), "for each process on a card"},
         {"--interference", percent_text(assumed.interference),
          "slower under MPS than on a MIG instance of that size"},
         {"--time-slice", to_string(assumed.time_slice), "for a process's turn on a card"},
         {"--switch-time", to_string(assumed.switch_time), "lost between two turns"},
         {"--max-processes", std::to_string(assumed.most_processes),
          "in a replica, under MPS, where the profile has such rows"},
         {"--cards-per-machine", std::to_string(assumed.cards_per_machine),
          "at most, behind one pool's queue"}});
  }
  if (!problem.hardware.is_confirmed) {
    list.push_back({"--card", problem.hardware.name,
                    "is where the profiles were measured, though they do not say so"});
  }
  list.insert(
      list.end(),
      {{"--isolation", std::string(kIsolationNames[static_cast<size_t>(assumed.isolation)]),
        "is the least to recommend"},
       {"--isolation-premium", percent_text(assumed.isolation_premium),
        "more cards are worth stronger isolation"},
       {"--requests", std::to_string(assumed.requests), "or more in a replica's simulation"},
       {"--seed", std::to_string(assumed.seed), "for the arrivals"}});
  return list;
}

std::optional<double> milliseconds(std::optional<Duration> time) {
  return time.transform([](Duration known) { return 1000 * to_seconds(known); });
}

double cost_of(const Problem& problem, const Option& option) {
  return option.cards * problem.price() / (3600 * problem.total_rate()) * 1e6;
}

// The model whose p99 is nearest its SLO, or furthest past it.
size_t tightest_of(const Problem& problem, const Option& option) {
  return std::ranges::max(std::views::iota(size_t{0}, option.scores.size()), {}, [&](size_t i) {
    return to_seconds(option.scores[i].p99().value_or(Duration())) /
           to_seconds(problem.services[i].workload.slo);
  });
}

bool is_unproven(const Option& option) {
  return option.least_cards && *option.least_cards < option.cards;
}

std::string time_text(std::optional<Duration> time) {
  return time ? fmt::format("{:.1f} ms", *milliseconds(time)) : "-";
}

// Rounded down, so that a miss does not read as 99%.
std::string attainment_text(double part) {
  return fmt::format("{:.2f}%", std::floor(part * 1e4 + 1e-6) / 100);
}

load::Table options_table(const Problem& problem, const Comparison& comparison) {
  load::Table table{.rows = {{"strategy", problem.hardware.is_card ? "cards" : "devices", "on time",
                              "p99", "SLO", "cost a million", "nearest its SLO"}},
                    .ends_in_words = true};
  for (const Option& option : comparison.options) {
    const std::string name(name_of(option.strategy));
    if (!option.is_feasible()) {
      table.rows.push_back({name, "-", "-", "-", "-", "-", "-"});
      continue;
    }
    const size_t tightest = tightest_of(problem, option);
    const Workload& workload = problem.services[tightest].workload;
    table.rows.push_back({name, std::to_string(option.cards), attainment_text(option.attainment()),
                          time_text(option.scores[tightest].p99()), time_text(workload.slo),
                          fmt::format("{:.3f}", cost_of(problem, option)),
                          printable(workload.model)});
  }
  return table;
}

std::string replicas_text(const Option& option, size_t service) {
  std::map<std::string, uint32_t> kinds;
  for (const Replica& replica : option.replicas) {
    if (replica.service != service) continue;
    const std::string part = replica.is_whole ? "whole" : fmt::format("{}%", replica.percent);
    ++kinds[fmt::format(
        "{} (batch {}{})", replica.instance ? replica.instance->name : part, replica.row.batch,
        replica.row.processes > 1 ? fmt::format(", {} processes", replica.row.processes) : "")];
  }
  std::vector<std::string> parts;
  parts.reserve(kinds.size());
  for (const auto& [kind, count] : kinds) parts.push_back(fmt::format("{} × {}", count, kind));
  return fmt::to_string(fmt::join(parts, ", "));
}

load::Table models_table(const Problem& problem, const Option& option) {
  load::Table table{.rows = {{"model", "a second", "on time", "p99", "SLO", "replicas"}},
                    .ends_in_words = true};
  for (size_t i = 0; i < option.scores.size(); ++i) {
    const Workload& workload = problem.services[i].workload;
    table.rows.push_back({printable(workload.model), fmt::format("{:.7g}", workload.rate),
                          attainment_text(option.scores[i].attainment()),
                          time_text(option.scores[i].p99()), time_text(workload.slo),
                          replicas_text(option, i)});
  }
  return table;
}

// The pool is one process, so it cannot use what a profile measured for several.
std::string processes_note(const Comparison& comparison) {
  const auto pool = std::ranges::find(comparison.options, Strategy::kPool, &Option::strategy);
  const auto has_several = [](const Replica& replica) { return replica.row.processes > 1; };
  std::vector<std::string_view> names;
  for (const Option& option : comparison.options) {
    if (pool != comparison.options.end() && option.cards < pool->cards &&
        std::ranges::any_of(option.replicas, has_several)) {
      names.push_back(name_of(option.strategy));
    }
  }
  if (names.empty()) return "";
  return fmt::format(
      "Some replicas of {} are several processes under MPS, and the pool is one; "
      "--max-processes 1 compares without them.\n",
      fmt::join(names, ", "));
}

std::string notes_of(const Problem& problem, const Comparison& comparison) {
  constexpr uint64_t kFewestToJudge = 100;
  std::string notes = processes_note(comparison);
  for (const Option& option : comparison.options) {
    if (!option.is_feasible()) {
      notes += fmt::format("No plan for {}: {}.\n", name_of(option.strategy), option.obstacle);
    } else if (is_unproven(option)) {
      notes += fmt::format(
          "The solver ran out of time on {}, where as few as {} may do; raise --solver-time.\n",
          name_of(option.strategy), *option.least_cards);
    }
    if (option.needs_a_server_a_card) {
      notes +=
          "The pool's figures are for a server on each card, behind a balancer with weights: "
          "one server for a machine's cards missed an SLO.\n";
    }
    const auto rarest = std::ranges::min_element(option.scores, {}, &Score::requests);
    if (rarest != option.scores.end() && rarest->requests() < kFewestToJudge) {
      notes += fmt::format("Under {}, {} is judged on only {}; raise --requests.\n",
                           name_of(option.strategy),
                           quote(problem.services[rarest - option.scores.begin()].workload.model),
                           cluster::count_text(rarest->requests(), "request"));
    }
  }
  return notes.empty() ? "" : "\n" + notes;
}

std::string replica_json(const Problem& problem, const Replica& replica) {
  json::Fields fields{{"card", std::to_string(replica.card)}};
  if (replica.instance) {
    fields.insert(fields.end(), {{"start", std::to_string(replica.start)},
                                 {"slices", std::to_string(replica.instance->compute_slices)},
                                 {"profile", json::text(replica.instance->name)}});
  } else {
    fields.insert(fields.end(), {{"compute_percent", std::to_string(replica.percent)},
                                 {"memory_mib", std::to_string(replica.memory.count >> 20)}});
  }
  fields.insert(fields.end(),
                {{"model", json::text(problem.services[replica.service].workload.model)},
                 {"batch", std::to_string(replica.row.batch)},
                 {"processes", std::to_string(replica.row.processes)},
                 {"share", json::number(replica.share)}});
  return json::object(fields);
}

std::string option_json(const Problem& problem, const Option& option) {
  const bool is_feasible = option.is_feasible();
  const auto known = [&](double value) { return is_feasible ? json::number(value) : "null"; };
  const size_t tightest = is_feasible ? tightest_of(problem, option) : 0;
  const auto model_json = [&](size_t i) {
    const Workload& workload = problem.services[i].workload;
    return json::object({{"model", json::text(workload.model)},
                         {"rate", json::number(workload.rate)},
                         {"slo_ms", json::number(milliseconds(workload.slo))},
                         {"p99_ms", json::number(milliseconds(option.scores[i].p99()))},
                         {"slo_attainment", json::number(option.scores[i].attainment())},
                         {"simulated_requests", std::to_string(option.scores[i].requests())}});
  };
  const auto isolation = static_cast<size_t>(isolation_of(option.strategy));
  return json::object(
      {{"strategy", json::text(name_of(option.strategy))},
       {"cards", known(option.cards)},
       {"feasible", json::boolean(is_feasible)},
       {"slo_attainment", json::number(option.attainment())},
       {"cost_per_million_requests", known(cost_of(problem, option))},
       {"meets_slo", json::boolean(option.meets_slo())},
       {"p99_ms", is_feasible ? json::number(milliseconds(option.scores[tightest].p99())) : "null"},
       {"least_cards", json::number(option.least_cards)},
       {"cards_per_server", option.strategy == Strategy::kPool
                                ? known(std::min(option.cards, option.cards_per_machine))
                                : "null"},
       {"isolation", json::text(kIsolationNames[isolation])},
       {"reason", is_feasible ? "null" : json::text(option.obstacle)},
       {"models",
        json::list(std::views::iota(size_t{0}, option.scores.size()), model_json, "\n    ")},
       {option.strategy == Strategy::kMig ? "instances" : "replicas",
        json::list(
            option.replicas, [&](const Replica& own) { return replica_json(problem, own); },
            "\n    ")}});
}

std::string comparison_text(const Problem& problem, const Comparison& comparison) {
  std::string text =
      fmt::format("Simulated {} at {:.10g} requests a second on the {}.\n\n{}{}",
                  cluster::count_text(problem.services.size(), "model"), problem.total_rate(),
                  printable(problem.hardware.name), to_text(options_table(problem, comparison)),
                  notes_of(problem, comparison));
  if (comparison.highest_rate) {
    text += fmt::format("\nOne device of the pool serves up to {:.1f} requests a second.\n",
                        *comparison.highest_rate);
  }
  text += fmt::format("\nRecommended: {}. {}\n",
                      comparison.recommended ? name_of(*comparison.recommended) : "none",
                      comparison.reason);
  if (const Option* detailed = chosen_option(comparison)) {
    text += fmt::format("\nThe plan for {}\n{}", name_of(detailed->strategy),
                        to_text(models_table(problem, *detailed)));
  }
  return text;
}

json::Fields comparison_fields(const Problem& problem, const Comparison& comparison) {
  const auto own_json = [&](const Option& option) { return option_json(problem, option); };
  return {{"options", json::list(comparison.options, own_json, "\n  ")},
          {"card", json::text(problem.hardware.name)},
          {"recommended",
           comparison.recommended ? json::text(name_of(*comparison.recommended)) : "null"},
          {"reason", json::text(comparison.reason)}};
}

}  // namespace

std::string to_text(const Problem& problem, const Comparison& comparison,
                    const std::optional<Remainder>& rest) {
  std::string text = comparison.unmet.empty() ? comparison_text(problem, comparison) : "";
  for (const Unmet& unmet : comparison.unmet) text += fmt::format("Unmet: {}.\n", unmet.reason);
  if (rest) {
    text += fmt::format("\nNo plan has every model. What follows leaves out {}.\n\n{}",
                        comparison.unmet.size() == 1 ? "that one" : "those",
                        comparison_text(rest->problem, rest->comparison));
  }
  load::Table assumed{.labels = 3, .rows = {{"flag", "value", "meaning"}}, .ends_in_words = true};
  for (const auto& [flag, value, meaning] : assumptions_of(problem)) {
    assumed.rows.push_back({std::string(flag), printable(value), meaning});
  }
  return text + "\nAssumed, not measured\n" + to_text(assumed);
}

std::string to_json(const Problem& problem, const Comparison& comparison,
                    const std::optional<Remainder>& rest) {
  const auto unmet_json = [&](const Unmet& unmet) {
    const Workload& workload = problem.services[unmet.service].workload;
    return json::object({{"model", json::text(workload.model)},
                         {"slo_ms", json::number(milliseconds(workload.slo))},
                         {"best_latency_ms", json::number(milliseconds(unmet.best_latency))},
                         {"reason", json::text(unmet.reason)}});
  };
  const auto assumed_json = [](const Assumed& assumed) {
    return json::object({{"flag", json::text(assumed.flag)},
                         {"value", json::text(assumed.value)},
                         {"meaning", json::text(assumed.meaning)}});
  };
  json::Fields fields = comparison_fields(problem, comparison);
  fields.emplace_back("unmet", json::list(comparison.unmet, unmet_json, "\n  "));
  fields.emplace_back("assumptions", json::list(assumptions_of(problem), assumed_json, "\n  "));
  if (rest) {
    fields.emplace_back("without_unmet",
                        json::object(comparison_fields(rest->problem, rest->comparison)));
  }
  if (comparison.highest_rate) {
    fields.emplace_back("highest_rate", json::number(comparison.highest_rate));
  }
  return json::object(fields) + "\n";
}

}  // namespace rateio::plan::sharing
