#include "load/campaign.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "load/search.h"

namespace rateio::load {
namespace {

// A trial with fewer says nothing of a percentile.
constexpr double kFewestTrialRequests = 10;

// The indexes of the streams that a search scales.
Result<std::vector<size_t>> find_scaled(const Scenario& scenario, const SearchOptions& options) {
  const std::vector<Stream>& streams = scenario.streams;
  if (std::ranges::none_of(streams, &Stream::has_slo)) {
    return fail(Code::kInvalid, "--search needs a stream with an slo");
  }
  for (const std::string& name : options.streams) {
    const auto stream = std::ranges::find(streams, name, &Stream::name);
    if (stream == streams.end() || stream->concurrency > 0) {
      return fail(Code::kInvalid, "--scale: there is no stream {} with a rate", quote(name));
    }
  }
  std::vector<size_t> scaled;
  for (size_t i = 0; i < streams.size(); ++i) {
    if (options.streams.empty() ? streams[i].concurrency == 0
                                : std::ranges::contains(options.streams, streams[i].name)) {
      scaled.push_back(i);
    }
  }
  if (scaled.empty()) return fail(Code::kInvalid, "--search needs a stream with a rate or a trace");
  return scaled;
}

Search make_search(const Scenario& scenario, std::span<const size_t> scaled, double precision) {
  double least = 0;
  double most = HUGE_VAL;
  for (const size_t i : scaled) {
    const Arrivals& arrivals = scenario.streams[i].arrivals;
    least = std::max(least,
                     kFewestTrialRequests / to_seconds(scenario.duration) / arrivals.mean_rate());
    most = std::min(most, kHighestRate / std::max(arrivals.first_rate, arrivals.last_rate));
  }
  return {std::min(least, 1.0), most, precision};
}

// Streams without an SLO are only the background to a search.
void judge(Trial& trial, const RunResult& run) {
  trial.passed = true;
  trial.attainment = 1;
  trial.bottleneck = !run.generator.warnings.empty();
  for (const StreamResult& stream : run.streams) {
    if (!stream.has_slo()) continue;
    trial.passed = trial.passed && stream.failure.empty();
    trial.attainment = std::min(trial.attainment, stream.attainment.value_or(0));
  }
}

RunResult search_rate(const Campaign& campaign, const Scenario& scenario, const Target& target,
                      std::span<const size_t> scaled, const Interrupt& interrupt) {
  SearchResult found;
  for (const size_t i : scaled) found.streams.push_back(scenario.streams[i].name);
  Search search = make_search(scenario, scaled, campaign.search->precision);
  RunResult shown;
  while (const std::optional<double> scale = search.next()) {
    Scenario attempt = scenario;
    Trial trial{.scale = *scale};
    for (const size_t i : scaled) {
      attempt.streams[i].arrivals.first_rate *= *scale;
      attempt.streams[i].arrivals.last_rate *= *scale;
      trial.rate += attempt.streams[i].arrivals.mean_rate();
    }
    if (!found.trials.empty()) settle(scenario, target, interrupt);
    RunResult run = summarize(
        attempt,
        drive(attempt, target, {campaign.on_progress, true, found.trials.size()}, interrupt),
        target.lone_latencies);
    if (interrupt) {
      if (found.trials.empty()) shown = std::move(run);
      break;
    }
    judge(trial, run);
    campaign.on_news(fmt::format("{:.1f} requests a second: {} on time, {}{}", trial.rate,
                                 to_percent(trial.attainment), trial.passed ? "kept" : "missed",
                                 trial.bottleneck ? "; the generator was a bottleneck" : ""));
    search.record(trial.passed);
    found.trials.push_back(trial);
    // Each pass is higher than the last, and until there is one each failure is lower.
    if (trial.passed) found.best = trial;
    if (trial.passed || !found.best) shown = std::move(run);
  }
  found.converged = search.converged();
  const auto last_failure = std::ranges::find_last(found.trials, false, &Trial::passed);
  if (found.best && !last_failure.empty() && last_failure.front().bottleneck) {
    shown.generator.warnings.push_back(
        fmt::format("it held back the trial that missed at {:.1f} requests a second, so the server "
                    "may keep more",
                    last_failure.front().rate));
  }
  shown.search = std::move(found);
  return shown;
}

}  // namespace

Result<Report> run_campaign(const Campaign& campaign, const Interrupt& interrupt) {
  const std::vector<size_t> scaled =
      campaign.search ? RATEIO_TRY(find_scaled(campaign.scenario, *campaign.search))
                      : std::vector<size_t>();
  std::vector<Scenario> scenarios{campaign.scenario};
  std::vector<Target> targets;
  targets.push_back(RATEIO_TRY(prepare(scenarios.front(), interrupt)));
  // The first server has decided each stream's API.
  for (const net::Url& url : campaign.other_servers) {
    Scenario scenario = scenarios.front();
    scenario.url = url;
    targets.push_back(RATEIO_TRY(prepare(scenario, interrupt)));
    scenarios.push_back(std::move(scenario));
  }

  Report report{.seed = campaign.scenario.seed};
  for (size_t i = 0; i < scenarios.size() && !report.interrupted; ++i) {
    const Scenario& scenario = scenarios[i];
    // The servers may share a machine.
    if (i > 0) settle(scenarios[i - 1], targets[i - 1], interrupt);
    campaign.on_news(fmt::format("{} {} for {}{}, after {:g} s of warm-up",
                                 campaign.search ? "searching" : "measuring",
                                 net::to_string(scenario.url), to_string(scenario.duration),
                                 campaign.search ? " a trial" : "", to_seconds(scenario.warmup)));
    report.runs.push_back(
        campaign.search
            ? search_rate(campaign, scenario, targets[i], scaled, interrupt)
            : summarize(scenario, drive(scenario, targets[i], {campaign.on_progress}, interrupt),
                        targets[i].lone_latencies));
    report.interrupted = interrupt;
  }
  return report;
}

}  // namespace rateio::load
