#include "load/results.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace rateio::load {
namespace {

using namespace std::chrono_literals;

std::string describe_slo(const StreamResult& stream) {
  std::string text;
  const auto add = [&](std::string_view what, std::optional<Duration> slo) {
    if (slo)
      text += fmt::format("{}{} within {}", text.empty() ? "" : " and ", what, to_string(*slo));
  };
  add("were answered", stream.slo);
  add("had their first token", stream.token_slo.first_token);
  add("had each next token", stream.token_slo.next_token);
  return text;
}

std::string find_failure(const StreamResult& stream) {
  const Counts& total = stream.tally.total();
  if (total.requests() == 0 && stream.throughput == 0) {
    return "had no request to measure: none was due within the duration, or all of its concurrency "
           "was still waiting for answers from the warm-up";
  }
  if (stream.has_slo()) {
    if (total.requests() > 0 && total.missed() <= allowed_misses(total.requests(), stream.target)) {
      return "";
    }
    return fmt::format("missed its SLO: {} of requests {}, and it needs {:g}%",
                       to_percent(stream.attainment.value_or(0)), describe_slo(stream),
                       100 * stream.target);
  }
  if (total.outcomes[kError] > 0) {
    return fmt::format("had errors in {} of {} requests", total.outcomes[kError], total.requests());
  }
  return total.latency.count() == 0 && stream.throughput == 0 ? "got no answer" : "";
}

// The seconds of the server's work that a stream caused in each second, as well as a client can
// tell.
double work_of(const StreamResult& stream) {
  const Histogram& latency = stream.tally.total().latency;
  if (latency.count() == 0) return 0;
  return stream.throughput * to_seconds(stream.lone_latency.value_or(latency.quantile(0)));
}

void split_price(std::vector<StreamResult>& streams, double price_per_hour) {
  double work = 0;
  for (const StreamResult& stream : streams) work += work_of(stream);
  for (StreamResult& stream : streams) {
    if (work == 0 || stream.goodput == 0) continue;
    stream.cost_per_million = price_per_hour / 3600 * work_of(stream) / work / stream.goodput * 1e6;
    const auto answers = static_cast<double>(stream.tally.total().outcomes[kOnTime]);
    const auto over = [&](uint64_t tokens) -> std::optional<double> {
      if (tokens == 0) return std::nullopt;
      return *stream.cost_per_million * answers / static_cast<double>(tokens);
    };
    const TokenCounts tokens = stream.tally.tokens().on_time;
    stream.tokens.cost_per_million = over(tokens.prompt + tokens.output);
    stream.tokens.cost_per_million_output = over(tokens.output);
  }
}

// Lag is part of every latency, so it matters once it is a tenth of what the latency is held to.
Duration tolerable_lag(const std::vector<StreamResult>& streams) {
  Duration tightest = kLongestDuration;
  for (const StreamResult& stream : streams) {
    const Counts& total = stream.tally.total();
    const Histogram& latency = stream.is_streamed() ? total.first_token : total.latency;
    if (stream.slo || stream.token_slo.first_token) {
      tightest = std::min({tightest, stream.slo.value_or(tightest),
                           stream.token_slo.first_token.value_or(tightest)});
    } else if (latency.count() > 0) {
      tightest = std::min(tightest, latency.quantile(0.99));
    }
  }
  return std::max<Duration>(1ms, tightest / 10);
}

std::vector<std::string> find_warnings(const Scenario& scenario, const Measurement& measurement,
                                       const std::vector<StreamResult>& streams) {
  std::vector<std::string> warnings;
  const Histogram& lag = measurement.send_lag;
  if (lag.count() > 0 && lag.quantile(0.99) > tolerable_lag(streams)) {
    warnings.push_back(fmt::format(
        "1% of requests left {} or more behind schedule, which counts in their latency; give the "
        "generator a core of its own",
        to_string(lag.quantile(0.99))));
  }
  if (measurement.cpu > 0.9) {
    warnings.push_back(
        fmt::format("it used {:.0f}% of its one core; split the traffic between several generators",
                    100 * measurement.cpu));
  }
  if (measurement.held_back > 0) {
    warnings.push_back(fmt::format(
        "{} requests waited for a connection, at the limit of {} a stream; raise max_connections "
        "or lower the timeout",
        measurement.held_back, scenario.max_connections));
  }
  if (measurement.unopened > 0) {
    warnings.push_back(fmt::format("{} requests failed for want of a socket: {}",
                                   measurement.unopened, measurement.unopened_because));
  }
  return warnings;
}

}  // namespace

bool RunResult::passed() const {
  return std::ranges::all_of(streams, &std::string::empty, &StreamResult::failure);
}

bool Report::passed() const {
  return !interrupted && std::ranges::all_of(runs, &RunResult::passed);
}

uint64_t allowed_misses(uint64_t requests, double target) {
  return static_cast<uint64_t>(static_cast<double>(requests) * (1 - target) + 1e-6);
}

std::string to_percent(double part) {
  return fmt::format("{:.2f}%", std::floor(part * 1e4 + 1e-9) / 100);
}

RunResult summarize(const Scenario& scenario, Measurement measurement,
                    std::span<const std::optional<Duration>> lone_latencies) {
  RunResult run{.url = net::to_string(scenario.url), .duration = measurement.duration};
  const auto per_second = [&](auto count) {
    return run.duration > 0s ? static_cast<double>(count) / to_seconds(run.duration) : 0;
  };
  for (size_t i = 0; i < scenario.streams.size(); ++i) {
    const Stream& stream = scenario.streams[i];
    StreamResult result{.name = stream.name,
                        .tenant = stream.tenant,
                        .model = stream.model.name,
                        .api = stream.api(),
                        .slo = stream.slo,
                        .token_slo = stream.token_slo,
                        .target = stream.target,
                        .tally = std::move(measurement.tallies[i]),
                        .lone_latency = lone_latencies[i]};
    const Counts& total = result.tally.total();
    result.offered = per_second(total.requests());
    result.throughput = per_second(result.tally.answers_within());
    result.goodput = per_second(total.outcomes[kOnTime]);
    result.tokens.prompt_rate = per_second(result.tally.tokens().prompt_within);
    result.tokens.output_rate = per_second(result.tally.tokens().output_within);
    if (total.requests() > 0) {
      result.attainment =
          static_cast<double>(total.outcomes[kOnTime]) / static_cast<double>(total.requests());
    }
    result.failure = find_failure(result);
    run.streams.push_back(std::move(result));
  }
  if (scenario.price_per_hour) split_price(run.streams, *scenario.price_per_hour);
  run.generator = {measurement.send_lag, measurement.cpu, measurement.connections,
                   find_warnings(scenario, measurement, run.streams)};
  return run;
}

}  // namespace rateio::load
