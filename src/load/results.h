// The figures and verdicts that reports show. Rates are per second.
#pragma once

#include <span>

#include "load/scenario.h"
#include "load/tally.h"

namespace rateio::load {

// A language model's figures.
struct TokenResult {
  double prompt_rate = 0;
  double output_rate = 0;
  // Each is the stream's whole cost, over that count of the tokens of answers that were on time.
  std::optional<double> cost_per_million;
  std::optional<double> cost_per_million_output;
};

struct StreamResult {
  std::string name;
  std::string tenant;
  std::string model;
  Api api = Api::kKserve;
  std::optional<Duration> slo;
  TokenSlo token_slo;
  double target = 0;
  Tally tally;
  std::optional<Duration> lone_latency;
  double offered = 0;
  double throughput = 0;
  double goodput = 0;
  std::optional<double> attainment;
  std::optional<double> cost_per_million;
  TokenResult tokens;
  // Why it did not pass. Empty if it did.
  std::string failure;

  bool has_slo() const { return slo || token_slo.any(); }
  bool is_streamed() const { return api == Api::kChat || api == Api::kCompletions; }
};

struct GeneratorResult {
  Histogram send_lag;
  double cpu = 0;
  size_t connections = 0;
  // Each says how the generator, and not the server, may have limited the figures.
  std::vector<std::string> warnings;
};

struct Trial {
  double scale = 1;
  // Of the scaled streams together.
  double rate = 0;
  // The lowest among the streams with an SLO.
  double attainment = 0;
  bool passed = false;
  bool bottleneck = false;
};

struct SearchResult {
  std::vector<std::string> streams;
  std::vector<Trial> trials;
  // The highest that passed.
  std::optional<Trial> best;
  bool converged = false;
};

// What one server did.
struct RunResult {
  std::string url;
  Duration duration{0};
  std::vector<StreamResult> streams;
  GeneratorResult generator;
  std::optional<SearchResult> search;

  bool passed() const;
};

struct Report {
  uint32_t seed = 0;
  bool interrupted = false;
  std::vector<RunResult> runs;

  bool passed() const;
};

// `lone_latencies` has one for each stream.
RunResult summarize(const Scenario& scenario, Measurement measurement,
                    std::span<const std::optional<Duration>> lone_latencies);

// How many of `requests` may miss the SLO without the stream missing `target`.
uint64_t allowed_misses(uint64_t requests, double target);

// Rounded down, so that a miss never reads as its target: "98.99%".
std::string to_percent(double part);

}  // namespace rateio::load
