#include "plan/simulate/sheets.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "plan/simulate/fairness.h"

namespace rateio::plan::simulate {
namespace {

using Value = std::optional<double>;
using Measure = std::function<Value(const Outcome&)>;
using Part = std::function<const Tally&(const Outcome&)>;

Value percent_of(Value part, double whole) {
  return part && whole > 0 ? Value(100 * *part / whole) : std::nullopt;
}

Value quantile_of(const load::Histogram& times, double part) {
  if (times.count() == 0) return std::nullopt;
  return to_seconds(part == 1 ? times.max() : times.quantile(part));
}

Value fairness_of(const Outcome& outcome) {
  std::vector<double> parts;
  for (const Tally& tenant : outcome.tenants) {
    if (tenant.pods > 0 && tenant.entitled > 0) parts.push_back(tenant.allocated / tenant.entitled);
  }
  return jain_index(parts);
}

// One line of one policy.
class LineMaker {
 public:
  LineMaker(const Study& study, size_t policy, Sheet& sheet)
      : method_(study.method),
        cards_(static_cast<double>(count_cards(study.scenario.nodes))),
        runs_(study.outcomes[policy]),
        line_(sheet.lines.emplace_back()) {
    label("policy", kPolicyNames[index_of(method_.policies[policy])]);
  }

  LineMaker& label(std::string_view key, std::string_view text) {
    line_.labels.emplace_back(key, text);
    return *this;
  }

  LineMaker& add(std::string_view key, std::string_view heading, Unit unit, const Measure& measure,
                 bool with_deviation = false) {
    std::vector<double> values;
    for (const Outcome& run : runs_) {
      if (const Value value = measure(run)) values.push_back(*value);
    }
    Figure& figure = line_.figures.emplace_back(key, std::string(heading), unit);
    if (values.empty()) return *this;
    const auto count = static_cast<double>(values.size());
    figure.mean = std::ranges::fold_left(values, 0.0, std::plus()) / count;
    double squares = 0;
    for (const double value : values) squares += std::pow(value - *figure.mean, 2);
    if (with_deviation && count > 1) figure.deviation = std::sqrt(squares / (count - 1));
    return *this;
  }

  LineMaker& add_count(size_t pods) {
    line_.figures.emplace_back("pods", "pods", Unit::kCount, pods);
    return *this;
  }

  void add_overall() {
    const Part all = &Outcome::all;
    add_pods(all);
    add_cards(all, "", "");
    if (!is_replay()) {
      add_part("allocated_percent_at_100",
               method_.mode == Mode::kExperiment ? "allocated at 100%" : "",
               &Outcome::allocated_at_capacity, true);
    }
    add_part(
        "allocated_percent",
        method_.mode == Mode::kExperiment ? fmt::format("at {:g}%", 100 * method_.load)
                                          : "allocated",
        [](const Outcome& run) { return run.room.allocated; }, true);
    add_part("stranded_fragments_percent", "fragments",
             [](const Outcome& run) { return run.room.fragments; });
    add_part("stranded_host_percent", "host-bound",
             [](const Outcome& run) { return run.room.host; });
    add_part("stranded_percent", "", [](const Outcome& run) { return run.room.stranded(); });
    if (is_replay()) {
      add("last_end_seconds", "last end", Unit::kSeconds,
          [](const Outcome& run) { return to_seconds(run.last_end); });
    } else {
      add("multi_card_placed_percent", "multi-card placed", Unit::kPercent, [](const Outcome& run) {
        return percent_of(run.multi_card_allocated, run.multi_card_asked);
      });
    }
    add("fairness", "fairness", Unit::kIndex, fairness_of);
    if (is_replay()) add_waits(all, false);
  }

  void add_pods(const Part& part) {
    add("pods", "pods", Unit::kCount, [&](const Outcome& run) { return part(run).pods; });
    add("placed", "", Unit::kCount, [&](const Outcome& run) { return part(run).started; });
    add("unplaced", is_replay() ? "never ran" : "unplaced", Unit::kCount,
        [&](const Outcome& run) { return part(run).pods - part(run).started; });
  }

  void add_cards(const Part& part, std::string_view asked, std::string_view allocated) {
    add("asked_cards", asked, Unit::kNumber, [&](const Outcome& run) { return part(run).asked; });
    add("charged_cards", allocated, Unit::kNumber,
        [&](const Outcome& run) { return part(run).allocated; });
  }

  // With `in_full` a table has them all, and otherwise only the chief ones.
  void add_waits(const Part& part, bool in_full) {
    const auto full = [&](std::string_view heading) { return in_full ? heading : ""; };
    const auto add_wait = [&](std::string_view key, std::string_view heading, double quantile) {
      add(key, heading, Unit::kSeconds,
          [&](const Outcome& run) { return quantile_of(part(run).waits, quantile); });
    };
    add("wait_mean_seconds", "mean wait", Unit::kSeconds, [&](const Outcome& run) {
      return part(run).waits.count() > 0 ? Value(to_seconds(part(run).waits.mean())) : std::nullopt;
    });
    add_wait("wait_p50_seconds", full("p50"), 0.5);
    add_wait("wait_p95_seconds", full("p95"), 0.95);
    add_wait("wait_p99_seconds", "", 0.99);
    add_wait("wait_max_seconds", full("longest"), 1);
    add("evictions", "evictions", Unit::kCount,
        [&](const Outcome& run) { return part(run).evictions; });
    add("lost_card_hours", "card-hours lost", Unit::kNumber,
        [&](const Outcome& run) { return part(run).lost_card_hours; });
  }

  void add_timing() {
    const auto add_time = [&](std::string_view key, std::string_view heading, double quantile) {
      add(key, heading, Unit::kMilliseconds, [&](const Outcome& run) {
        return 1000 * quantile_of(run.decisions, quantile).value_or(0);
      });
    };
    add_time("decision_p50_ms", "a decision, p50", 0.5);
    add_time("decision_p99_ms", "p99", 0.99);
    add_time("decision_max_ms", "longest", 1);
    add("run_ms", "a run", Unit::kMilliseconds,
        [](const Outcome& run) { return 1000 * to_seconds(run.took); });
  }

  void set_example(std::string text) { line_.example = std::move(text); }

 private:
  bool is_replay() const { return method_.mode == Mode::kReplay; }

  // Of the cluster's cards.
  void add_part(std::string_view key, std::string_view heading, const Measure& cards,
                bool with_deviation = false) {
    add(
        key, heading, Unit::kPercent,
        [&](const Outcome& run) { return percent_of(cards(run), cards_); }, with_deviation);
  }

  const Method& method_;
  double cards_;
  const std::vector<Outcome>& runs_;
  Line& line_;
};

void add_policy(const Study& study, size_t policy, Sheet& sheet) {
  LineMaker(study, policy, sheet).add_overall();
}

void add_timing(const Study& study, size_t policy, Sheet& sheet) {
  LineMaker(study, policy, sheet).add_timing();
}

void add_tenants(const Study& study, size_t policy, Sheet& sheet) {
  const std::vector<cluster::TenantSpec>& tenants = study.scenario.tenants;
  for (size_t i = 0; i < tenants.size() && tenants.size() > 1; ++i) {
    const Part part = [&](const Outcome& run) -> const Tally& { return run.tenants[i]; };
    if (std::ranges::all_of(study.outcomes[policy],
                            [&](const Outcome& run) { return part(run).pods == 0; }))
      continue;
    LineMaker line(study, policy, sheet);
    line.label("tenant", tenants[i].name).add_pods(part);
    line.add_cards(part, "asked", "got");
    line.add("entitled_cards", "fair part", Unit::kNumber,
             [&](const Outcome& run) { return part(run).entitled; });
    if (study.method.mode == Mode::kReplay) line.add_waits(part, false);
  }
}

void add_classes(const Study& study, size_t policy, Sheet& sheet) {
  for (size_t i = 0; i < kClassCount; ++i) {
    const Part part = [&](const Outcome& run) -> const Tally& { return run.classes[i]; };
    if (part(study.outcomes[policy].front()).pods == 0) continue;
    LineMaker line(study, policy, sheet);
    line.label("class", to_string(static_cast<Class>(i))).add_pods(part);
    line.add_cards(part, "", "");
    line.add_waits(part, true);
  }
}

void add_evictions(const Study& study, size_t policy, Sheet& sheet) {
  for (const auto& [cause, count] : study.outcomes[policy].front().evictions) {
    LineMaker(study, policy, sheet).label("cause", to_string(cause)).add_count(count);
  }
}

void add_reasons(const Study& study, size_t policy, Sheet& sheet) {
  for (const auto& [blocker, blocked] : study.outcomes[policy].front().blocked) {
    LineMaker(study, policy, sheet)
        .label("reason", to_string(blocker))
        .add_count(blocked.pods)
        .set_example(blocked.pod + " " + blocked.text);
  }
}

void add_moves(const Study& study, size_t policy, Sheet& sheet) {
  for (const Relocation& move : study.outcomes[policy].front().moves) {
    LineMaker(study, policy, sheet)
        .label("frees", move.frees)
        .label("pod", move.pod)
        .label("from_node", move.from.node)
        .label("from_cards", move.from.cards)
        .label("to_node", move.to.node)
        .label("to_cards", move.to.cards);
  }
}

}  // namespace

std::vector<Sheet> sheets_of(const Study& study) {
  const Method& method = study.method;
  std::vector<Sheet> sheets;
  const auto add = [&](std::string_view key, std::string_view title, const auto& fill_in) {
    Sheet& sheet = sheets.emplace_back(key, title);
    for (size_t policy = 0; policy < method.policies.size(); ++policy)
      fill_in(study, policy, sheet);
  };
  add("policies", "", add_policy);
  add("tenants", "Cards by tenant", add_tenants);
  if (method.mode == Mode::kReplay) {
    add("classes", "Waits by class", add_classes);
    add("evictions", "Evictions", add_evictions);
    add("reasons", "Why pods could not start on arriving", add_reasons);
  }
  if (method.mode == Mode::kFill) add("reasons", "Why pods were not placed", add_reasons);
  if (method.defragment) add("moves", "Defragmentation", add_moves);
  if (method.is_timed) {
    add("timing", "Time taken on this machine", add_timing);
  }
  return sheets;
}

}  // namespace rateio::plan::simulate
