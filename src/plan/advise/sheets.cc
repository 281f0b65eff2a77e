#include "plan/advise/sheets.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "plan/advise/manifests.h"
#include "plan/advise/report.h"

namespace rateio::plan::advise {
namespace {

std::string counted(size_t count, std::string_view thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

// "12,410", and small amounts to the cent.
std::string in_money(std::optional<double> amount) {
  if (!amount) return "-";
  if (*amount > 0 && *amount < 100) return fmt::format("{:.2f}", *amount);
  return fmt::format("{}", fmt::group_digits(static_cast<uint64_t>(std::llround(*amount))));
}

std::string in_cards(int64_t milli) { return to_string(cluster::Amount{1000 * milli}); }

std::string in_hours(double hours) { return fmt::format("{:.{}f}", hours, hours < 10 ? 1 : 0); }

std::string with_cards(const Workload& workload, const Size& size) {
  return printable((workload.cards > 1 ? fmt::format("{} x ", workload.cards) : "") +
                   to_string(size));
}

std::string kind_cell(const Workload& workload) {
  if (workload.use == Use::kSharedTotal) return "Card, shared";
  return printable(workload.owner.kind) + (workload.owner.is_guess ? "?" : "");
}

}  // namespace

Totals totals_of(const Advice& advice) {
  Totals totals;
  for (const Need& need : advice.needs) {
    totals.cards += need.cards;
    totals.held += need.held;
    totals.after += need.after;
    if (!need.price) continue;
    totals.cost = totals.cost.value_or(0) + *need.price * need.cards;
    totals.held_cost = totals.held_cost.value_or(0) + *need.price * need.held;
    totals.cost_after = totals.cost_after.value_or(0) + *need.price * need.after;
  }
  double busy = 0;
  double held = 0;
  for (const auto& [workload, verdict] :
       std::views::zip(advice.census.workloads, advice.verdicts)) {
    if (!verdict.measured.compute) continue;
    const Model& model = advice.census.models[workload.models.front()];
    busy += verdict.measured.hours * verdict.measured.compute->mean;
    held += verdict.measured.hours * charge_of(workload.held, model);
  }
  if (held > 0) totals.busy_part = std::min(1.0, busy / held);
  return totals;
}

std::string time_at(const History& history, uint32_t step) {
  return fmt::format("{:%Y-%m-%d %H:%M}", history.start + history.step * step);
}

std::string scope_of(const History& history, const Advice& advice) {
  return fmt::format(
      "{}{}, by {}: {} on {}.",
      history.steps == 1 ? "One moment" : in_words(history.step * history.steps),
      history.is_dated
          ? fmt::format(" {} {} UTC", history.steps == 1 ? "at" : "from", time_at(history, 0))
          : "",
      fmt::join(history.sources, " and "), counted(advice.verdicts.size(), "workload"),
      counted(history.cards.size(), "card"));
}

std::vector<std::string> findings_of(const Advice& advice) {
  const Totals totals = totals_of(advice);
  const auto costing = [&](std::optional<double> cost) {
    return cost ? fmt::format(" ({} {} a month)", in_money(cost), advice.currency) : "";
  };
  std::vector<std::string> findings;
  if (!advice.doubt.empty())
    findings.push_back(fmt::format("Do not act on this yet: {}.", advice.doubt));
  if (totals.held == 0) {
    findings.emplace_back("No workload held a card.");
  } else {
    findings.push_back(fmt::format(
        "Workloads hold {}{}{}.", counted(totals.held, "card"), costing(totals.held_cost),
        totals.busy_part ? fmt::format(", and keep {} {:.0f}% busy",
                                       totals.held == 1 ? "it" : "them", 100 * *totals.busy_part)
                         : ""));
    const bool saves = totals.cost && *totals.cost_after < *totals.held_cost;
    findings.push_back(fmt::format(
        "Shared as advised, they {} {}{}{}.", advice.doubt.empty() ? "need" : "might need",
        counted(totals.after, "card"), costing(totals.cost_after),
        saves ? fmt::format(", which saves {} {} a month",
                            in_money(*totals.held_cost - *totals.cost_after), advice.currency)
              : ""));
  }
  if (const uint32_t unheld = totals.cards - totals.held; unheld > 0) {
    findings.push_back(fmt::format(
        "{}{} belonged to nobody even at the peak{}.", totals.held > 0 ? "Apart from those, " : "",
        counted(unheld, "card"),
        costing(totals.cost ? std::optional(*totals.cost - *totals.held_cost) : std::nullopt)));
  }
  return findings;
}

std::vector<std::string> steps_of(const Advice& advice) {
  std::vector<std::string> steps;
  if (!advice.doubt.empty()) {
    return {"Measure for a day at least, and better a week, with a reading every minute."};
  }
  for (const auto& [model, need] : std::views::zip(advice.census.models, advice.needs)) {
    if (need.mig_after == model.mig_cards) continue;
    steps.push_back(fmt::format(
        "Have {} of {} in MIG mode, where there {} {} now. The administrator runs "
        "`nvidia-smi -i INDEX -mig {}` on an empty card.",
        counted(need.mig_after, "card"), printable(model.name), model.mig_cards == 1 ? "is" : "are",
        model.mig_cards, need.mig_after > model.mig_cards ? 1 : 0));
  }
  std::array<size_t, 4> counts{};
  for (const auto& [workload, verdict] :
       std::views::zip(advice.census.workloads, advice.verdicts)) {
    ++counts[index_of(patching_of(workload, verdict))];
  }
  if (advice.quotas.empty()) {
    if (!advice.verdicts.empty() &&
        !std::ranges::contains(advice.census.workloads, Use::kPod, &Workload::use)) {
      steps.emplace_back(
          "The metrics name no pods, so there are no patches or quotas. Each card "
          "in use stands for a workload, so check that none belongs to a job on several cards, "
          "which cannot share.");
    }
    return steps;
  }
  steps.push_back(fmt::format("Apply the quotas and patch {}, with the apply.sh that --out writes.",
                              counted(counts[index_of(Patching::kScript)], "workload")));
  if (const size_t count = counts[index_of(Patching::kByHand)]; count > 0) {
    steps.push_back(
        fmt::format("Change {} by hand, as by-hand/ shows. Jobs and bare pods cannot be patched, "
                    "and keep what they have until then.",
                    counted(count, "workload")));
  }
  steps.emplace_back(
      "Check that the nodes which remain have the pods' CPU and host memory. Only "
      "cards are counted here, with none spare for a failure or a rolling update.");
  return steps;
}

std::vector<size_t> shown_workloads(const Advice& advice) {
  std::vector<size_t> shown(advice.verdicts.size());
  std::ranges::iota(shown, 0);
  std::ranges::stable_sort(shown, std::greater(),
                           [&](size_t i) { return advice.verdicts[i].measured.hours; });
  shown.resize(std::min(shown.size(), kMostWorkloadsShown));
  std::ranges::sort(shown);
  return shown;
}

std::string label_of(const Advice& advice, size_t workload) {
  const std::vector<Workload>& all = advice.census.workloads;
  const Workload& own = all[workload];
  const bool has_sibling = (workload > 0 && all[workload - 1].has_owner_of(own)) ||
                           (workload + 1 < all.size() && all[workload + 1].has_owner_of(own));
  return printable(own.name() + (has_sibling && !own.container.empty() ? ":" + own.container : ""));
}

std::string explain(const History& history, const Advice& advice, size_t workload) {
  const Workload& own = advice.census.workloads[workload];
  const Verdict& verdict = advice.verdicts[workload];
  std::string text = fmt::format("Class {}: {}. Size {}: {}.", to_string(verdict.classed.rank),
                                 verdict.classed.evidence, with_cards(own, verdict.sizing.size),
                                 verdict.sizing.reason);
  for (const std::string& caution : verdict.sizing.cautions)
    text += fmt::format(" Mind: {}.", caution);
  const std::chrono::seconds absent = history.step * (history.steps - own.end);
  const Patching patching = patching_of(own, verdict);
  if (patching == Patching::kScript && own.owner.kind != "CronJob" &&
      absent >= std::chrono::hours(1)) {
    text += fmt::format(" It had no pod for the last {}.", in_words(absent));
  }
  if (patching == Patching::kUnnamed) {
    text += " It gets no patch, as the metrics lack a valid name for it or its container.";
  }
  return text;
}

load::Table use_table(const Advice& advice, std::span<const size_t> shown) {
  load::Table table{.labels = 2};
  table.rows.push_back({"Workload", "Kind", "Pods", "Compute", "mean", "p95", "peak", "GiB", "mean",
                        "p95", "peak", "Hours", "idle"});
  for (const size_t i : shown) {
    const Workload& workload = advice.census.workloads[i];
    const Measured& measured = advice.verdicts[i].measured;
    std::vector<std::string> row{label_of(advice, i), kind_cell(workload),
                                 std::to_string(workload.replicas)};
    const auto add = [&](uint32_t held, const std::optional<Spread>& used, auto write) {
      row.push_back(held > 0 ? write(held) : "-");
      if (used) {
        row.insert(row.end(), {write(used->mean), write(used->p95), write(used->peak)});
      } else {
        row.insert(row.end(), 3, "-");
      }
    };
    add(workload.held.compute_milli, measured.compute, in_percent);
    add(workload.held.mib, measured.memory_mib, in_gib);
    row.push_back(in_hours(measured.hours));
    row.push_back(measured.compute ? in_hours(measured.idle_hours) : "-");
    table.rows.push_back(std::move(row));
  }
  return table;
}

load::Table size_table(const Advice& advice, std::span<const size_t> shown) {
  load::Table table{.labels = 5};
  table.rows.push_back({"Workload", "Model", "Class", "Each pod has", "Advised"});
  for (const size_t i : shown) {
    const Workload& workload = advice.census.workloads[i];
    const Verdict& verdict = advice.verdicts[i];
    const auto name = [&](uint32_t model) { return printable(advice.census.models[model].name); };
    const std::string has = with_cards(workload, workload.held);
    const std::string advised = with_cards(workload, verdict.sizing.size);
    table.rows.push_back(
        {label_of(advice, i),
         fmt::format("{}", fmt::join(workload.models | std::views::transform(name), ", ")),
         std::string(to_string(verdict.classed.rank)), has, advised == has ? "the same" : advised});
  }
  return table;
}

load::Table card_table(const Advice& advice) {
  const bool has_prices = totals_of(advice).cost.has_value();
  load::Table table;
  table.rows.push_back({"Model", "Cards", "Nobody's", "Held", "After", "in MIG mode"});
  if (has_prices)
    table.rows[0].insert(table.rows[0].end(), {advice.currency + " a month", "after"});
  for (const auto& [model, need] : std::views::zip(advice.census.models, advice.needs)) {
    std::vector<std::string>& row = table.rows.emplace_back(1, printable(model.name));
    for (const uint32_t count :
         {need.cards, need.cards - need.held, need.held, need.after, need.mig_after}) {
      row.push_back(std::to_string(count));
    }
    if (!has_prices) continue;
    for (const uint32_t count : {need.cards, need.after}) {
      row.push_back(in_money(need.price.transform([&](double price) { return price * count; })));
    }
  }
  return table;
}

load::Table quota_table(const Advice& advice) {
  load::Table table{.labels = 2};
  table.rows.push_back({"Tenant", "Namespaces", "Held", "After", "Guarantee", "Limit"});
  for (const Quota& quota : advice.quotas) {
    table.rows.push_back({quota.tenant, fmt::format("{}", fmt::join(quota.spaces, ", ")),
                          in_cards(quota.held), in_cards(quota.after), in_cards(quota.guarantee()),
                          in_cards(quota.limit)});
  }
  return table;
}

}  // namespace rateio::plan::advise
