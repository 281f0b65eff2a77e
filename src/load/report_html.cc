#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "load/plot.h"
#include "load/report.h"
#include "load/tables.h"

namespace rateio::load {
namespace {

using Style = Series::Style;

constexpr ByOutcome<std::string_view> kOutcomeColours{"#4d9de0", "#f2c14e", "#e8772e",
                                                      "#9b6fc3", "#5b6470", "#b3261e"};

double milliseconds(Duration duration) { return to_seconds(duration) * 1000; }

std::string notes_html(const Report& report, size_t index) {
  const RunResult& run = report.runs[index];
  std::string html = fmt::format("<h2>{}{}, for {}</h2><ul>", server_prefix(report, index),
                                 escape_html(run.url), to_string(run.duration));
  const Notes notes = notes_on(run);
  const auto add = [&](const std::vector<std::string>& lines, std::string_view kind) {
    for (const std::string& line : lines) {
      html += fmt::format(R"(<li class="{}">{}</li>)", kind, escape_html(line));
    }
  };
  add(notes.failures, "bad");
  add(notes.warnings, "warning");
  add(notes.facts, "fact");
  return html + "</ul>\n";
}

// One of a stream's latencies.
struct Measure {
  std::string_view name;
  Histogram Counts::* times;
  std::optional<Duration> slo;
};

std::vector<Measure> measures_of(const StreamResult& stream) {
  const Measure whole{"Latency of the answers", &Counts::latency, stream.slo};
  if (!stream.is_streamed()) return {whole};
  return {{"First token", &Counts::first_token, stream.token_slo.first_token},
          {"Next token", &Counts::next_token, stream.token_slo.next_token},
          whole};
}

Plot latency_plot(const Measure& measure, std::string_view by, std::string x_label) {
  Plot plot{fmt::format("{}, {}", measure.name, by), std::move(x_label), "milliseconds"};
  if (measure.slo) plot.limit = Tick{milliseconds(*measure.slo), "SLO"};
  return plot;
}

// Each step along x is another nine, so that the tail gets most of the room.
Plot percentile_plot(const Report& report, size_t stream, const Measure& measure) {
  Plot plot = latency_plot(measure, "by percentile", "percentile");
  plot.x_ticks = {{0, "0"}, {std::log10(2), "50"}, {1, "90"}, {2, "99"}, {3, "99.9"}};
  for (size_t run = 0; run < report.runs.size(); ++run) {
    const Histogram& latency = report.runs[run].streams[stream].tally.total().*measure.times;
    Series& line =
        plot.series.emplace_back(server_prefix(report, run) + report.runs[run].url, colour_of(run));
    for (int step = 0; step <= 90 && latency.count() > 0; ++step) {
      const double nines = step / 30.0;
      line.points.push_back({nines, milliseconds(latency.quantile(1 - std::pow(10, -nines)))});
    }
  }
  return plot;
}

Plot timeline_plot(const Report& report, size_t stream, const Measure& measure) {
  Plot plot = latency_plot(measure, "over time", "seconds");
  for (size_t run = 0; run < report.runs.size(); ++run) {
    const Tally& tally = report.runs[run].streams[stream].tally;
    for (const int percentile : {99, 50}) {
      Series& line = plot.series.emplace_back(
          fmt::format("{}p{}", server_prefix(report, run), percentile), colour_of(run),
          percentile == 99 ? Style::kLine : Style::kDashes);
      for (const Counts& slice : tally.slices()) {
        const Histogram& times = slice.*measure.times;
        const double middle = static_cast<double>(line.points.size()) + 0.5;
        line.points.push_back(
            {middle * to_seconds(tally.slice_length()),
             times.count() == 0 ? std::nan("") : milliseconds(times.quantile(percentile / 100.0))});
      }
    }
  }
  return plot;
}

Plot outcomes_plot(const Report& report, size_t run, size_t stream) {
  const Tally& tally = report.runs[run].streams[stream].tally;
  Plot plot{server_prefix(report, run) + "Requests by outcome", "seconds", "requests a second"};
  plot.bar_width = to_seconds(tally.slice_length());
  for (size_t outcome = 0; outcome < kOutcomeLabels.size(); ++outcome) {
    if (tally.total().outcomes[outcome] == 0) continue;
    Series& bars = plot.series.emplace_back(std::string(kOutcomeLabels[outcome]),
                                            kOutcomeColours[outcome], Style::kBars);
    for (const Counts& slice : tally.slices()) {
      bars.points.push_back({static_cast<double>(bars.points.size()) * plot.bar_width,
                             static_cast<double>(slice.outcomes[outcome]) / plot.bar_width});
    }
  }
  return plot;
}

Plot search_plot(const Report& report, size_t run) {
  Plot plot{server_prefix(report, run) + "Trials", "requests a second", "lowest attainment, %"};
  plot.series = {{"kept every SLO", "#1a7f37", Style::kDots}, {"missed", "#b3261e", Style::kDots}};
  for (const Trial& trial : report.runs[run].search->trials) {
    plot.series[trial.passed ? 0 : 1].points.push_back({trial.rate, 100 * trial.attainment});
  }
  return plot;
}

}  // namespace

std::string to_html(const Report& report) {
  std::string html = page_start("Load test");
  for (const std::string& line : conclusions(report)) {
    html += fmt::format(R"(<p class="{}"><b>{}</b></p>)", report.passed() ? "good" : "bad",
                        escape_html(line));
  }
  for (const Table& table : tables_of(report)) html += to_html(table);
  const size_t runs = report.runs.size();
  for (size_t run = 0; run < runs; ++run) html += notes_html(report, run);
  if (report.runs.front().search) {
    html += "<h2>Search</h2>\n";
    for (size_t run = 0; run < runs; ++run) html += to_html(search_plot(report, run));
  }
  for (size_t i = 0; i < report.runs.front().streams.size(); ++i) {
    html += fmt::format("<h2>Stream {}</h2>\n",
                        escape_html(printable(report.runs.front().streams[i].name)));
    for (const Measure& measure : measures_of(report.runs.front().streams[i])) {
      html += to_html(percentile_plot(report, i, measure));
      html += to_html(timeline_plot(report, i, measure));
    }
    for (size_t run = 0; run < runs; ++run) html += to_html(outcomes_plot(report, run, i));
  }
  return html + page_end(
                    "Latency counts from when a request was due. Refused and lost requests "
                    "count against attainment.",
                    report.seed);
}

}  // namespace rateio::load
