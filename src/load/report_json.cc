#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "load/report.h"
#include "wire/json_text.h"

namespace rateio::load {
namespace {

using namespace wire::json_text;

std::string json_milliseconds(std::optional<Duration> value) {
  return value ? number(to_seconds(*value) * 1000) : "null";
}

std::string spread(const Histogram& times) {
  const bool any = times.count() > 0;
  const auto quantile = [&](double part) {
    return any ? json_milliseconds(times.quantile(part)) : "null";
  };
  return object({{"mean", any ? json_milliseconds(times.mean()) : "null"},
                 {"p50", quantile(0.5)},
                 {"p95", quantile(0.95)},
                 {"p99", quantile(0.99)},
                 {"max", quantile(1)}});
}

std::string bucket_json(const std::pair<Duration, uint64_t>& bucket) {
  return fmt::format("[{:.4g},{}]", to_seconds(bucket.first) * 1000, bucket.second);
}

std::string token_times_json(const Histogram& times, std::optional<Duration> slo, uint64_t late) {
  return object({{"slo_ms", json_milliseconds(slo)},
                 {"late_answers", slo ? std::to_string(late) : "null"},
                 {"latency_ms", spread(times)},
                 {"latency_histogram", list(times.buckets(), bucket_json)}});
}

std::string tokens_json(const StreamResult& stream) {
  if (stream.api == Api::kKserve) return "null";
  const Counts& total = stream.tally.total();
  const TokenTotals& tokens = stream.tally.tokens();
  const auto wanted = [](uint64_t count) { return count > 0 ? std::to_string(count) : "null"; };
  return object({{"prompt", std::to_string(tokens.counted.prompt)},
                 {"output", std::to_string(tokens.counted.output)},
                 {"cached", std::to_string(tokens.cached)},
                 {"wanted_prompt", wanted(tokens.wanted.prompt)},
                 {"wanted_output", wanted(tokens.wanted.output)},
                 {"answers_without_usage", std::to_string(tokens.without_usage)},
                 {"prompt_per_second", number(stream.tokens.prompt_rate)},
                 {"output_per_second", number(stream.tokens.output_rate)},
                 {"cost_per_million", number(stream.tokens.cost_per_million)},
                 {"cost_per_million_output", number(stream.tokens.cost_per_million_output)},
                 {"time_per_token_ms", spread(tokens.time_per_token)},
                 {"first_token", token_times_json(total.first_token, stream.token_slo.first_token,
                                                  tokens.late_first)},
                 {"next_token", token_times_json(total.next_token, stream.token_slo.next_token,
                                                 tokens.late_next)}});
}

std::string stream_json(const StreamResult& stream) {
  const Counts& total = stream.tally.total();
  Fields outcomes;
  Fields errors;
  for (size_t i = 0; i < kOutcomeNames.size(); ++i) {
    outcomes.emplace_back(kOutcomeNames[i], std::to_string(total.outcomes[i]));
    const std::string& error = stream.tally.first_errors()[i];
    if (!error.empty()) errors.emplace_back(kOutcomeNames[i], text(error));
  }
  return object({{"name", text(stream.name)},
                 {"tenant", text(stream.tenant)},
                 {"model", text(stream.model)},
                 {"api", text(name_of(stream.api))},
                 {"slo_ms", json_milliseconds(stream.slo)},
                 {"target", stream.has_slo() ? number(stream.target) : "null"},
                 {"passed", boolean(stream.failure.empty())},
                 {"requests", std::to_string(total.requests())},
                 {"outcomes", object(outcomes)},
                 {"first_errors", object(errors)},
                 {"offered", number(stream.offered)},
                 {"throughput", number(stream.throughput)},
                 {"goodput", number(stream.goodput)},
                 {"attainment", number(stream.attainment)},
                 {"latency_ms", spread(total.latency)},
                 {"lone_latency_ms", json_milliseconds(stream.lone_latency)},
                 {"cost_per_million_requests", number(stream.cost_per_million)},
                 {"latency_histogram", list(total.latency.buckets(), bucket_json)},
                 {"tokens", tokens_json(stream)}});
}

std::string trial_json(const Trial& trial) {
  return object({{"scale", number(trial.scale)},
                 {"rate", number(trial.rate)},
                 {"attainment", number(trial.attainment)},
                 {"passed", boolean(trial.passed)},
                 {"bottleneck", boolean(trial.bottleneck)}});
}

std::string search_json(const SearchResult& search) {
  return object({{"streams", list(search.streams, text)},
                 {"scale", search.best ? number(search.best->scale) : "null"},
                 {"rate", search.best ? number(search.best->rate) : "null"},
                 {"converged", boolean(search.converged)},
                 {"trials", list(search.trials, trial_json, "\n    ")}});
}

std::string run_json(const RunResult& run) {
  const GeneratorResult& generator = run.generator;
  return object({{"url", text(run.url)},
                 {"passed", boolean(run.passed())},
                 {"duration_s", number(to_seconds(run.duration))},
                 {"streams", list(run.streams, stream_json, "\n    ")},
                 {"generator", object({{"send_lag_ms", spread(generator.send_lag)},
                                       {"cpu", number(generator.cpu)},
                                       {"connections", std::to_string(generator.connections)},
                                       {"bottleneck", boolean(!generator.warnings.empty())},
                                       {"warnings", list(generator.warnings, text)}})},
                 {"search", run.search ? search_json(*run.search) : "null"}});
}

}  // namespace

std::string to_json(const Report& report) {
  return object({{"passed", boolean(report.passed())},
                 {"interrupted", boolean(report.interrupted)},
                 {"seed", std::to_string(report.seed)},
                 {"runs", list(report.runs, run_json, "\n  ")}}) +
         "\n";
}

}  // namespace rateio::load
