#include "plan/simulate/plots.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "load/page.h"
#include "plan/simulate/replay.h"

namespace rateio::plan::simulate {
namespace {

struct TimeScale {
  std::string name;
  double seconds = 1;
};

TimeScale scale_for(Duration span) {
  if (span > std::chrono::days(3)) return {"days", 24 * 3600};
  return span > std::chrono::hours(3) ? TimeScale{"hours", 3600} : TimeScale{"minutes", 60};
}

load::Series& add_line(load::Plot& plot, Policy policy) {
  return plot.series.emplace_back(
      std::string(kPolicyNames[index_of(policy)]), load::colour_of(index_of(policy)),
      // So that a line shows through those drawn over it.
      plot.series.empty() ? load::Series::Style::kLine : load::Series::Style::kDashes);
}

// The mean over the seeds, as far as all their curves reach.
load::Plot curve_plot(const Study& study, load::Plot plot, double x_scale,
                      const std::function<double(const Sample&)>& y_of) {
  for (size_t policy = 0; policy < study.outcomes.size(); ++policy) {
    const std::vector<Outcome>& runs = study.outcomes[policy];
    load::Series& line = add_line(plot, study.method.policies[policy]);
    for (size_t i = 0;
         std::ranges::all_of(runs, [&](const Outcome& run) { return i < run.curve.size(); }); ++i) {
      double sum = 0;
      for (const Outcome& run : runs) sum += y_of(run.curve[i]);
      line.points.push_back(
          {runs.front().curve[i].at * x_scale, sum / static_cast<double>(runs.size())});
    }
  }
  return plot;
}

load::Plot waits_plot(const Study& study) {
  const auto wait_at = [](const Outcome& run, double nines) {
    return run.all.waits.count() == 0 ? Duration()
                                      : run.all.waits.quantile(1 - std::pow(10, -nines));
  };
  Duration longest{0};
  for (const auto& runs : study.outcomes) longest = std::max(longest, wait_at(runs.front(), 3));
  const TimeScale scale = scale_for(longest);
  load::Plot plot{"Time in the queue", "percentile", scale.name};
  plot.x_ticks = {{0, "0"}, {std::log10(2), "50"}, {1, "90"}, {2, "99"}, {3, "99.9"}};
  for (size_t policy = 0; policy < study.outcomes.size(); ++policy) {
    load::Series& line = add_line(plot, study.method.policies[policy]);
    for (int step = 0; step <= 90; ++step) {
      const double nines = step / 30.0;
      line.points.push_back(
          {nines, to_seconds(wait_at(study.outcomes[policy].front(), nines)) / scale.seconds});
    }
  }
  return plot;
}

}  // namespace

std::vector<load::Plot> plots_of(const Study& study) {
  const double percent = 100 / static_cast<double>(count_cards(study.scenario.nodes));
  const bool is_replay = study.method.mode == Mode::kReplay;
  const TimeScale scale = scale_for(span_of(study.scenario));
  std::vector<load::Plot> plots;
  const auto add = [&](std::string title, const auto& cards_of) {
    plots.push_back(curve_plot(
        study,
        {std::move(title), is_replay ? scale.name : "asked for, % of the cards", "% of the cards"},
        is_replay ? 1 / scale.seconds : 100,
        [&](const Sample& sample) { return percent * cards_of(sample); }));
  };
  add("Allocated", std::mem_fn(&Sample::allocated));
  if (is_replay) {
    add("Waiting in the queue", std::mem_fn(&Sample::waiting));
  } else {
    // The policies differ by a few points, which this shows and the first hides.
    add("Short of perfect packing", [&](const Sample& sample) {
      return std::max(0.0, 100 * std::min(sample.at, 1.0) / percent - sample.allocated);
    });
  }
  add("Stranded", std::mem_fn(&Sample::stranded));
  if (is_replay) plots.push_back(waits_plot(study));
  return plots;
}

}  // namespace rateio::plan::simulate
