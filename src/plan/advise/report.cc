#include "plan/advise/report.h"

#include <fmt/chrono.h>

#include "plan/advise/manifests.h"
#include "plan/advise/sheets.h"
#include "wire/json_text.h"

namespace rateio::plan::advise {
namespace {

namespace json = wire::json_text;

constexpr size_t kLineWidth = 100;

// Lines after the first are indented.
std::string wrapped(std::string_view text) {
  std::string lines;
  size_t width = 0;
  for (const auto word : std::views::split(text, ' ')) {
    if (width > 0) {
      const bool is_full = width + 1 + word.size() > kLineWidth;
      lines += is_full ? "\n  " : " ";
      width = is_full ? 2 : width + 1;
    }
    lines += std::string_view(word);
    width += word.size();
  }
  return lines + '\n';
}

std::string text_or_null(std::string_view text) { return text.empty() ? "null" : json::text(text); }

std::string cards_json(int64_t milli) {
  return json::number(static_cast<double>(milli) / kWholeCard);
}

std::string size_json(const Size& size) {
  return json::object({{"isolation", json::text(to_string(size.isolation))},
                       {"memory_mib", size.mib > 0 ? json::number(size.mib) : "null"},
                       {"compute_percent", json::number(size.compute_milli / 10.0)},
                       {"mig_profile", text_or_null(size.profile)}});
}

std::string spread_json(const std::optional<Spread>& spread, double unit) {
  if (!spread) return "null";
  return json::object({{"mean", json::number(spread->mean / unit)},
                       {"p95", json::number(spread->p95 / unit)},
                       {"peak", json::number(spread->peak / unit)}});
}

std::string workload_json(const Census& census, const Workload& workload, const Verdict& verdict) {
  constexpr auto kPatchings = std::to_array<std::string_view>({"script", "by-hand", "", ""});
  const Measured& measured = verdict.measured;
  const auto model = [&](uint32_t i) { return json::text(census.models[i].name); };
  return json::object(
      {{"workload", json::text(workload.name())},
       {"namespace", text_or_null(workload.owner.space)},
       {"name", json::text(workload.owner.name)},
       {"kind", json::text(workload.owner.kind)},
       {"owner_is_guess", json::boolean(workload.owner.is_guess)},
       {"container", text_or_null(workload.container)},
       {"models", json::list(workload.models, model)},
       {"pods_seen", json::number(workload.pods)},
       {"pods_at_once", json::number(workload.replicas)},
       {"cards_per_pod", json::number(workload.cards)},
       {"allocated", size_json(workload.held)},
       {"compute_percent", spread_json(measured.compute, 10)},
       {"memory_mib", spread_json(measured.memory_mib, 1)},
       {"hours", json::number(measured.hours)},
       {"idle_hours", measured.compute ? json::number(measured.idle_hours) : "null"},
       {"class", json::text(to_string(verdict.classed.rank))},
       {"evidence", json::text(verdict.classed.evidence)},
       {"advised", size_json(verdict.sizing.size)},
       {"reason", json::text(verdict.sizing.reason)},
       {"cautions", json::list(verdict.sizing.cautions, json::text)},
       {"patch", text_or_null(kPatchings[index_of(patching_of(workload, verdict))])}});
}

std::string model_json(const Model& model, const Need& need) {
  return json::object({{"model", json::text(model.name)},
                       {"cards", json::number(need.cards)},
                       {"unheld", json::number(need.cards - need.held)},
                       {"held", json::number(need.held)},
                       {"after", json::number(need.after)},
                       {"mig_now", json::number(model.mig_cards)},
                       {"mig_after", json::number(need.mig_after)},
                       {"monthly_price", json::number(need.price)}});
}

std::string quota_json(const Quota& quota) {
  return json::object({{"tenant", json::text(quota.tenant)},
                       {"namespaces", json::list(quota.spaces, json::text)},
                       {"held", cards_json(quota.held)},
                       {"after", cards_json(quota.after)},
                       {"guarantee", cards_json(quota.guarantee())},
                       {"limit", cards_json(quota.limit)}});
}

}  // namespace

std::string to_text(const History& history, const Advice& advice) {
  std::string text = wrapped(scope_of(history, advice));
  for (const std::string& finding : findings_of(advice)) text += wrapped(finding);
  text += "\n" + to_text(card_table(advice));
  const std::vector<size_t> shown = shown_workloads(advice);
  if (!shown.empty()) {
    text += "\n" + to_text(use_table(advice, shown));
    text += "Compute and GiB are what a pod has of one card, each followed by what it uses.\n";
    if (std::ranges::any_of(shown,
                            [&](size_t i) { return advice.census.workloads[i].owner.is_guess; })) {
      text += "A kind with ? is a guess from the names of its pods.\n";
    }
    if (shown.size() < advice.verdicts.size()) {
      text += fmt::format("These are the {} largest of {} workloads. --format json has all.\n",
                          shown.size(), advice.verdicts.size());
    }
    text += "\n" + to_text(size_table(advice, shown)) + "\n";
  }
  for (const size_t i : shown) {
    text += wrapped(fmt::format("{}. {}", label_of(advice, i), explain(history, advice, i)));
  }
  if (!advice.quotas.empty()) text += "\n" + to_text(quota_table(advice));
  size_t count = 0;
  for (const std::string& step : steps_of(advice)) {
    if (count == 0) text += '\n';
    text += wrapped(fmt::format("{}. {}", ++count, step));
  }
  return text;
}

std::string to_json(const History& history, const Advice& advice) {
  constexpr std::string_view kGap = "\n  ";
  const Totals totals = totals_of(advice);
  const Census& census = advice.census;
  const auto model = [&](const auto& each) { return std::apply(model_json, each); };
  const auto workload = [&](const auto& each) {
    return workload_json(census, std::get<0>(each), std::get<1>(each));
  };
  return json::object(
             {{"start",
               history.is_dated ? json::text(fmt::format("{:%FT%TZ}", history.start)) : "null"},
              {"step_seconds", json::number(history.step.count())},
              {"steps", json::number(history.steps)},
              {"covered_hours", json::number(to_seconds(advice.covered) / 3600)},
              {"sources", json::list(history.sources, json::text)},
              {"confident", json::boolean(advice.doubt.empty())},
              {"warnings", json::list(advice.warnings, json::text, kGap)},
              {"cards", json::object({{"now", json::number(totals.cards)},
                                      {"unheld", json::number(totals.cards - totals.held)},
                                      {"held", json::number(totals.held)},
                                      {"after", json::number(totals.after)}})},
              {"monthly_cost", !totals.cost
                                   ? "null"
                                   : json::object({{"currency", json::text(advice.currency)},
                                                   {"now", json::number(totals.cost)},
                                                   {"held", json::number(totals.held_cost)},
                                                   {"after", json::number(totals.cost_after)}})},
              {"models", json::list(std::views::zip(census.models, advice.needs), model, kGap)},
              {"workloads",
               json::list(std::views::zip(census.workloads, advice.verdicts), workload, kGap)},
              {"tenants", json::list(advice.quotas, quota_json, kGap)},
              {"next", json::list(steps_of(advice), json::text, kGap)}}) +
         "\n";
}

}  // namespace rateio::plan::advise
