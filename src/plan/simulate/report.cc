#include "plan/simulate/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/phrases.h"
#include "config/cell.h"
#include "load/page.h"
#include "plan/simulate/plots.h"
#include "plan/simulate/replay.h"
#include "plan/simulate/sheets.h"
#include "wire/json_text.h"

namespace rateio::plan::simulate {
namespace {

namespace json = wire::json_text;

std::string figure_text(const Figure& figure) {
  if (!figure.mean) return "-";
  const double mean = *figure.mean;
  switch (figure.unit) {
    case Unit::kCount:
      return fmt::format("{:.0f}", mean);
    case Unit::kNumber:
      return fmt::format("{:.2f}", mean);
    case Unit::kPercent:
      return fmt::format("{:.2f}%", mean) +
             (figure.deviation ? fmt::format(" ± {:.2f}", *figure.deviation) : "");
    case Unit::kIndex:
      return fmt::format("{:.3f}", mean);
    case Unit::kSeconds:
      return cluster::span_text(scaled(std::chrono::seconds(1), mean));
    case Unit::kMilliseconds:
      return fmt::format("{:.{}f} ms", mean, mean < 100 ? 3 : 0);
  }
  return {};
}

// Without the columns in which no line has a figure.
load::Table table_of(const Sheet& sheet) {
  const Line& first = sheet.lines.front();
  load::Table table{first.labels.size(),
                    std::vector<std::vector<std::string>>(sheet.lines.size() + 1)};
  const auto add_column = [&](std::string heading, const auto& cell_of) {
    table.rows.front().push_back(std::move(heading));
    for (size_t i = 0; i < sheet.lines.size(); ++i)
      table.rows[i + 1].push_back(cell_of(sheet.lines[i]));
  };
  for (size_t i = 0; i < first.labels.size(); ++i) {
    std::string heading(first.labels[i].first);
    std::ranges::replace(heading, '_', ' ');
    add_column(heading, [&](const Line& line) { return printable(line.labels[i].second); });
  }
  for (size_t i = 0; i < first.figures.size(); ++i) {
    const auto is_known = [&](const Line& line) { return line.figures[i].mean.has_value(); };
    if (first.figures[i].heading.empty() || std::ranges::none_of(sheet.lines, is_known)) continue;
    add_column(first.figures[i].heading,
               [&](const Line& line) { return figure_text(line.figures[i]); });
  }
  if (first.example) {
    add_column("the first", [](const Line& line) { return printable(*line.example); });
    table.ends_in_words = true;
  }
  return table;
}

std::string summary_of(const Study& study) {
  using cluster::count_text;
  const Scenario& scenario = study.scenario;
  const std::string what = fmt::format(
      "Simulated {} on {} with {}", count_text(scenario.pods.size(), "pod"),
      count_text(scenario.nodes.size(), "node"), count_text(count_cards(scenario.nodes), "card"));
  if (study.method.mode == Mode::kReplay) {
    return fmt::format("{}, replayed over {}.", what, cluster::span_text(span_of(scenario)));
  }
  if (study.method.mode == Mode::kFill) return what + ", in the file's order.";
  return fmt::format("{}, shuffled and inflated to {:g}%; the mean of {}.", what,
                     100 * study.method.load, count_text(study.method.seeds, "seed"));
}

// What stands in place of a sheet with no lines.
std::string absence_of(const Sheet& sheet, const Method& method) {
  if (sheet.key != "moves") return "";
  return fmt::format("No moves would free another {}.",
                     method.defragment == cluster::Goal::kCard ? "card" : "node");
}

std::string line_json(const Line& line) {
  json::Fields fields;
  for (const auto& [key, text] : line.labels) fields.emplace_back(key, json::text(text));
  json::Fields deviations;
  for (const Figure& figure : line.figures) {
    fields.emplace_back(figure.key, json::number(figure.mean));
    if (figure.deviation) deviations.emplace_back(figure.key, json::number(figure.deviation));
  }
  if (!deviations.empty()) fields.emplace_back("deviations", json::object(deviations));
  if (line.example) fields.emplace_back("example", json::text(*line.example));
  return json::object(fields);
}

}  // namespace

std::string to_text(const Study& study) {
  std::string text = summary_of(study) + "\n";
  for (const Sheet& sheet : sheets_of(study)) {
    if (!sheet.lines.empty()) {
      text += fmt::format("\n{}{}{}", sheet.title, sheet.title.empty() ? "" : "\n",
                          to_text(table_of(sheet)));
    } else if (const std::string absence = absence_of(sheet, study.method); !absence.empty()) {
      text += "\n" + absence + "\n";
    }
  }
  return text;
}

std::string to_json(const Study& study) {
  constexpr auto kModes = std::to_array<std::string_view>({"fill", "experiment", "replay"});
  const Method& method = study.method;
  json::Fields fields{{"mode", json::text(kModes[index_of(method.mode)])},
                      {"nodes", std::to_string(study.scenario.nodes.size())},
                      {"cards", std::to_string(count_cards(study.scenario.nodes))},
                      {"pods", std::to_string(study.scenario.pods.size())},
                      {"seed", std::to_string(method.seed)}};
  if (method.mode == Mode::kExperiment) {
    fields.emplace_back("seeds", std::to_string(method.seeds));
    fields.emplace_back("inflate_percent", json::number(100 * method.load));
  }
  if (method.mode == Mode::kReplay) {
    fields.emplace_back("span_seconds", json::number(to_seconds(span_of(study.scenario))));
  }
  for (const Sheet& sheet : sheets_of(study)) {
    fields.emplace_back(sheet.key, json::list(sheet.lines, line_json, "\n  "));
  }
  return json::object(fields) + "\n";
}

std::string to_html(const Study& study) {
  const auto paragraph = [](std::string_view text) {
    return text.empty() ? "" : "<p>" + load::escape_html(text) + "</p>\n";
  };
  std::string html = load::page_start("Cluster simulation") + paragraph(summary_of(study));
  for (const Sheet& sheet : sheets_of(study)) {
    if (sheet.lines.empty()) {
      html += paragraph(absence_of(sheet, study.method));
    } else if (sheet.title.empty()) {
      html += to_html(table_of(sheet));
      for (const load::Plot& plot : plots_of(study)) html += to_html(plot);
    } else {
      html += fmt::format("<h2>{}</h2>\n{}", sheet.title, to_html(table_of(sheet)));
    }
  }
  return html +
         load::page_end(
             "Every figure is simulated. Stranded room is free, but pods cannot use it: it is in "
             "fragments, or its host is short of CPU or memory. Fairness is Jain's index of what "
             "tenants got over their fair parts, and 1 at best.",
             study.method.seed);
}

std::string placements_csv(const Study& study) {
  std::string csv = "pod,node,cards\n";
  const std::vector<Spot>& spots = study.outcomes.front().front().spots;
  for (size_t i = 0; i < spots.size(); ++i) {
    csv += fmt::format("{},{},{}\n", config::csv_text(study.scenario.pods[i].name),
                       config::csv_text(spots[i].node), spots[i].cards);
  }
  return csv;
}

}  // namespace rateio::plan::simulate
