#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "load/plot.h"
#include "plan/advise/packing.h"
#include "plan/advise/report.h"
#include "plan/advise/sheets.h"

namespace rateio::plan::advise {
namespace {

using load::escape_html;
using load::Plot;
using Stroke = load::Series::Style;

constexpr uint32_t kMostPoints = 336;
constexpr size_t kMostWorkloadPlots = 8;
constexpr std::string_view kGrey = "#b8bec6";

// A line of the history, with the highest of each few steps, so that no peak is lost.
class Trace {
 public:
  explicit Trace(const History& history)
      : stride_((history.steps + kMostPoints - 1) / kMostPoints) {
    const double span = to_seconds(history.step) * history.steps;
    std::pair<int, const char*> unit{60, "Minutes"};
    if (span > 2 * 3600) unit = {3600, "Hours"};
    if (span > 2 * 86'400) unit = {86'400, "Days"};
    const auto [seconds, name] = unit;
    axis_ = history.is_dated ? fmt::format("{} from {} UTC", name, time_at(history, 0)) : name;
    for (uint32_t step = 0; step < history.steps; step += stride_) {
      points_.push_back({to_seconds(history.step) * step / seconds, NAN});
    }
  }

  void add(size_t step, double value) {
    double& highest = points_[step / stride_].y;
    highest = std::fmax(highest, value);
  }

  const std::string& axis() const { return axis_; }
  const std::vector<load::Point>& points() const { return points_; }

 private:
  uint32_t stride_;
  std::string axis_;
  std::vector<load::Point> points_;
};

// What workloads need stands at the bottom of each bar, and what is nobody's on top.
Plot comparison_plot(std::string title, std::string unit, double all, double held, double after) {
  return {.title = std::move(title),
          .y_label = std::move(unit),
          .x_ticks = {{0.95, "Now"}, {2.45, "Shared as advised"}, {3.4, ""}},
          .bar_width = 1,
          .series = {{"Held by workloads", load::colour_of(0), Stroke::kBars, {{0.5, held}}},
                     {"Nobody's", kGrey, Stroke::kBars, {{0.5, all - held}}},
                     {"Needed", load::colour_of(2), Stroke::kBars, {{2, after}}}}};
}

Plot fleet_plot(const History& history, const Advice& advice) {
  Plot plot{.title = "Cards over time", .x_label = Trace(history).axis(), .y_label = "Cards"};
  const auto add = [&](std::string name, float Moment::* figure, std::string_view colour) {
    Trace trace(history);
    for (size_t step = 0; step < history.steps; ++step)
      trace.add(step, advice.moments[step].*figure);
    plot.series.push_back({std::move(name), colour, Stroke::kLine, trace.points()});
  };
  add("In the cluster", &Moment::present, kGrey);
  add("Held", &Moment::held, load::colour_of(0));
  add("Reserved as advised", &Moment::reserved, load::colour_of(2));
  add("At work", &Moment::busy, load::colour_of(1));
  return plot;
}

Plot workload_plot(const History& history, const Advice& advice, size_t index) {
  const Census& census = advice.census;
  const Size& size = advice.verdicts[index].sizing.size;
  const double card_mib = census.models[census.workloads[index].models.front()].mib;
  Trace compute(history);
  Trace memory(history);
  for (const uint32_t own : census.workloads[index].tracks) {
    const Track& track = history.tracks[own];
    const double scale = compute_scale(census, track) / 10;
    for (size_t i = 0; i < track.samples.size(); ++i) {
      const Sample sample = track.samples[i];
      if (sample.has_compute()) compute.add(track.first + i, scale * sample.compute_peak);
      if (sample.has_memory() && card_mib > 0)
        memory.add(track.first + i, 100 * (sample.memory_mib / card_mib));
    }
  }
  Plot plot{.title = fmt::format("{}: {}", label_of(advice, index), printable(to_string(size))),
            .x_label = compute.axis(),
            .y_label = "Percent of a card",
            .series = {{"Compute", load::colour_of(1), Stroke::kLine, compute.points()},
                       {"Memory", load::colour_of(0), Stroke::kLine, memory.points()}},
            .limit = load::Tick{100, "Card"}};
  if (size.isolation == Isolation::kWhole) return plot;
  const auto level = [&](std::string name, size_t colour, double percent) {
    plot.series.push_back({std::move(name),
                           load::colour_of(colour),
                           Stroke::kDashes,
                           {{0, percent}, {compute.points().back().x, percent}}});
  };
  if (size.isolation != Isolation::kTimeSlice)
    level("Advised compute", 1, size.compute_milli / 10.0);
  if (card_mib > 0) level("Advised memory", 0, 100 * (size.mib / card_mib));
  return plot;
}

std::string workload_plots(const History& history, const Advice& advice,
                           std::vector<size_t> shown) {
  const auto unused = [&](size_t i) {
    const Measured& measured = advice.verdicts[i].measured;
    const double held = advice.census.workloads[i].held.compute_milli;
    return measured.compute ? measured.hours * (held - measured.compute->mean) : 0;
  };
  std::ranges::stable_sort(shown, std::greater(), unused);
  std::string html =
      "<h2>Where the most goes unused</h2>\n<p>Each line is the highest of the workload's "
      "pods.</p>\n";
  for (const size_t i : shown | std::views::take(kMostWorkloadPlots)) {
    html += to_html(workload_plot(history, advice, i));
  }
  return html;
}

std::string workload_sections(const History& history, const Advice& advice) {
  const std::vector<size_t> shown = shown_workloads(advice);
  if (shown.empty()) return "";
  std::string html = "<h2>What each workload should get</h2>\n";
  if (shown.size() < advice.verdicts.size()) {
    html += fmt::format("<p>These are the {} largest of {}.</p>\n", shown.size(),
                        advice.verdicts.size());
  }
  html += fmt::format(
      "<p>A <i>whole</i> card has no neighbours. <i>mig</i> is a part that the hardware walls off, "
      "<i>mps</i> a share with a cap, and <i>time-slice</i> takes turns with no cap. Sizes have "
      "{:.0f}% headroom, unless the reasons below say otherwise.</p>\n",
      100 * advice.headroom);
  html += to_html(size_table(advice, shown));
  if (history.steps > 1) html += workload_plots(history, advice, shown);
  html +=
      "<h2>What each has, and what it uses</h2>\n<p>Compute and GiB are what a pod has of one "
      "card, each followed by what it uses. Hours are summed over all of them. A kind with ? is a "
      "guess from the names of its "
      "pods.</p>\n";
  html += to_html(use_table(advice, shown)) + "<h2>Why</h2>\n";
  for (const size_t i : shown) {
    html += fmt::format("<p><b>{}</b>. {}</p>\n", escape_html(label_of(advice, i)),
                        escape_html(explain(history, advice, i)));
  }
  return html;
}

}  // namespace

std::string to_html(const History& history, const Advice& advice) {
  const Totals totals = totals_of(advice);
  std::string html = load::page_start("How to share these GPUs");
  html += fmt::format("<p>{}</p>\n", escape_html(scope_of(history, advice)));
  bool is_doubt = !advice.doubt.empty();
  for (const std::string& finding : findings_of(advice)) {
    html +=
        fmt::format(R"(<p style="font-size: 1.25em; margin: .3em 0"{}>{}</p>)"
                    "\n",
                    std::exchange(is_doubt, false) ? R"( class="bad")" : "", escape_html(finding));
  }
  for (const std::string& warning :
       advice.warnings | std::views::drop(advice.doubt.empty() ? 0 : 1)) {
    html += fmt::format(R"(<p class="warning">{}.</p>)"
                        "\n",
                        escape_html(warning));
  }
  html += to_html(totals.cost ? comparison_plot("Cost of the cards", advice.currency + " a month",
                                                *totals.cost, *totals.held_cost, *totals.cost_after)
                              : comparison_plot("Cards at the peak", "Cards", totals.cards,
                                                totals.held, totals.after));
  if (history.steps > 1) html += to_html(fleet_plot(history, advice));
  html += to_html(card_table(advice));
  if (const std::vector<std::string> steps = steps_of(advice); !steps.empty()) {
    html += "<h2>What to do</h2>\n<ol>";
    for (const std::string& step : steps) html += fmt::format("<li>{}</li>\n", escape_html(step));
    html += "</ol>\n";
  }
  if (!advice.quotas.empty()) {
    html +=
        "<h2>Quotas, in cards</h2>\n<p>A team can always have its guarantee, and may borrow idle "
        "cards up to its limit.</p>\n" +
        to_html(quota_table(advice));
  }
  return html + workload_sections(history, advice) +
         load::page_end(
             "Cards are counted at their peak, and priced as if kept for all 730 hours of "
             "a month. Compute is the time in which a card ran anything, which may not "
             "have filled it.",
             kPackingSeed);
}

}  // namespace rateio::plan::advise
