#include "load/tables.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace rateio::load {
namespace {

using Row = std::vector<std::string>;

// To at least three digits, and never with an exponent.
std::string figure(double value) {
  const int decimals = value > 0 ? 2 - static_cast<int>(std::floor(std::log10(value))) : 0;
  return fmt::format("{:.{}f}", value, std::clamp(decimals, 0, 9));
}

std::string server_label(size_t run) { return {static_cast<char>('A' + run)}; }

bool any_stream(const Report& report, auto predicate) {
  return std::ranges::any_of(report.runs, [&](const RunResult& run) {
    return std::ranges::any_of(run.streams, predicate);
  });
}

// A stream whose row is empty is left out.
Table make_table(const Report& report, size_t labels, Row header, auto make_row) {
  const bool several = report.runs.size() > 1;
  header.insert(header.begin(), "stream");
  if (several) header.insert(header.begin() + 1, "server");
  Table table{.labels = labels + (several ? 2 : 1), .rows = {header}};
  for (size_t i = 0; i < report.runs.front().streams.size(); ++i) {
    for (size_t run = 0; run < report.runs.size(); ++run) {
      const StreamResult& stream = report.runs[run].streams[i];
      Row row = make_row(stream);
      if (row.empty()) continue;
      row.insert(row.begin(), printable(stream.name));
      if (several) row.insert(row.begin() + 1, server_label(run));
      table.rows.push_back(std::move(row));
    }
  }
  return table;
}

Table figures_table(const Report& report) {
  const bool priced = any_stream(
      report, [](const StreamResult& stream) { return stream.cost_per_million.has_value(); });
  Row header{"offered/s", "answers/s", "goodput/s", "p50", "p95", "p99", "SLO", "attainment"};
  if (priced) header.emplace_back("cost/million");
  return make_table(report, 0, header, [&](const StreamResult& stream) {
    const Histogram& latency = stream.tally.total().latency;
    Row row{figure(stream.offered), figure(stream.throughput), figure(stream.goodput)};
    for (const double part : {0.5, 0.95, 0.99}) {
      row.push_back(latency.count() > 0 ? to_string(latency.quantile(part)) : "-");
    }
    row.push_back(stream.slo ? to_string(*stream.slo) : "-");
    row.push_back(stream.attainment ? to_percent(*stream.attainment) : "-");
    if (priced) row.push_back(stream.cost_per_million ? figure(*stream.cost_per_million) : "-");
    return row;
  });
}

Table outcomes_table(const Report& report) {
  Row header{"tenant", "model", "requests"};
  header.insert(header.end(), kOutcomeLabels.begin(), kOutcomeLabels.end());
  return make_table(report, 2, header, [](const StreamResult& stream) {
    const Counts& total = stream.tally.total();
    Row row{printable(stream.tenant), printable(stream.model), std::to_string(total.requests())};
    for (const uint64_t count : total.outcomes) row.push_back(std::to_string(count));
    return row;
  });
}

Table token_times_table(const Report& report, std::string_view name, Histogram Counts::* times,
                        std::optional<Duration> TokenSlo::* slo, uint64_t TokenTotals::* late) {
  const Row header{fmt::format("{} p50", name), "p95", "p99", "max", "SLO", "late answers"};
  return make_table(report, 0, header, [&](const StreamResult& stream) {
    Row row;
    if (!stream.is_streamed()) return row;
    const Histogram& spread = stream.tally.total().*times;
    for (const double part : {0.5, 0.95, 0.99, 1.0}) {
      row.push_back(spread.count() > 0 ? to_string(spread.quantile(part)) : "-");
    }
    const std::optional<Duration> limit = stream.token_slo.*slo;
    row.push_back(limit ? to_string(*limit) : "-");
    row.push_back(limit ? std::to_string(stream.tally.tokens().*late) : "-");
    return row;
  });
}

double per_answer(const StreamResult& stream, uint64_t tokens) {
  const uint64_t answers = stream.tally.total().latency.count();
  return answers == 0 ? 0 : static_cast<double>(tokens) / static_cast<double>(answers);
}

Table tokens_table(const Report& report) {
  const bool priced = any_stream(
      report, [](const StreamResult& stream) { return stream.cost_per_million.has_value(); });
  Row header{"api", "mean prompt", "mean output", "tokens in/s", "tokens out/s"};
  if (priced) header.insert(header.end(), {"cost/million tokens", "cost/million out"});
  return make_table(report, 1, header, [&](const StreamResult& stream) {
    if (stream.api == Api::kKserve) return Row();
    const TokenCounts counted = stream.tally.tokens().counted;
    const TokenResult& tokens = stream.tokens;
    Row row{std::string(name_of(stream.api)), figure(per_answer(stream, counted.prompt)),
            figure(per_answer(stream, counted.output)), figure(tokens.prompt_rate),
            figure(tokens.output_rate)};
    for (const auto& cost : {tokens.cost_per_million, tokens.cost_per_million_output}) {
      if (priced) row.push_back(cost ? figure(*cost) : "-");
    }
    return row;
  });
}

// Where the server's work was not what the stream asked of it.
void note_tokens(const StreamResult& stream, std::vector<std::string>& facts) {
  const TokenTotals& tokens = stream.tally.tokens();
  const std::string name = printable(stream.name);
  if (tokens.without_usage > 0) {
    facts.push_back(fmt::format("{} answers of {} had no usage, so their tokens are estimates.",
                                tokens.without_usage, name));
  }
  const auto compare = [&](std::string_view what, uint64_t counted, uint64_t wanted) {
    if (wanted == 0 || std::max(counted, wanted) - std::min(counted, wanted) <= wanted / 10) return;
    facts.push_back(fmt::format("The mean {} of {} had {} tokens, where {} were wanted.", what,
                                name, figure(per_answer(stream, counted)),
                                figure(per_answer(stream, wanted))));
  };
  compare("prompt", tokens.counted.prompt, tokens.wanted.prompt);
  compare("output", tokens.counted.output, tokens.wanted.output);
  if (tokens.cached > 0) {
    facts.push_back(fmt::format("The server had {} of the {} prompt tokens of {} in its cache.",
                                tokens.cached, tokens.counted.prompt, name));
  }
}

std::string summarise(const SearchResult& search) {
  const std::string streams = printable(fmt::format("{}", fmt::join(search.streams, ", ")));
  if (search.trials.empty()) return "The search ended before its first trial did.";
  if (!search.best) {
    return fmt::format("No rate of {} kept every SLO, down to {} requests a second.", streams,
                       figure(search.trials.back().rate));
  }
  return fmt::format("Highest rate of {} that keeps every SLO: {}{} requests a second.", streams,
                     search.converged ? "" : "at least ", figure(search.best->rate));
}

std::string summarise(const GeneratorResult& generator) {
  const Histogram& lag = generator.send_lag;
  return fmt::format(
      "The generator used {:.0f}% of a core and {} connection{}{}.", 100 * generator.cpu,
      generator.connections, generator.connections == 1 ? "" : "s",
      lag.count() == 0
          ? ""
          : fmt::format(", and sent 99% within {} of schedule", to_string(lag.quantile(0.99))));
}

std::string_view verdict(const Report& report) {
  if (report.interrupted) return "Interrupted: these figures are of a part of the run.";
  if (!report.passed()) return "Failed.";
  const bool has_slo =
      any_stream(report, [](const StreamResult& stream) { return stream.has_slo(); });
  return has_slo ? "Passed: every SLO was kept." : "Done: there was no SLO to keep.";
}

}  // namespace

std::string server_prefix(const Report& report, size_t run) {
  return report.runs.size() > 1 ? server_label(run) + ": " : "";
}

std::vector<Table> tables_of(const Report& report) {
  std::vector<Table> tables{figures_table(report),
                            token_times_table(report, "first token", &Counts::first_token,
                                              &TokenSlo::first_token, &TokenTotals::late_first),
                            token_times_table(report, "next token", &Counts::next_token,
                                              &TokenSlo::next_token, &TokenTotals::late_next),
                            tokens_table(report), outcomes_table(report)};
  std::erase_if(tables, [](const Table& table) { return table.rows.size() == 1; });
  return tables;
}

Notes notes_on(const RunResult& run) {
  Notes notes;
  for (const StreamResult& stream : run.streams) {
    const std::string name = printable(stream.name);
    for (size_t i = 0; i < kOutcomeLabels.size(); ++i) {
      const std::string& error = stream.tally.first_errors()[i];
      if (error.empty()) continue;
      notes.facts.push_back(fmt::format("First {} of {}: {}", kOutcomeLabels[i], name, error));
    }
    note_tokens(stream, notes.facts);
    if (!stream.failure.empty()) notes.failures.push_back(name + " " + stream.failure + ".");
  }
  notes.facts.push_back(summarise(run.generator));
  for (const std::string& warning : run.generator.warnings) {
    notes.warnings.push_back("The generator was a bottleneck: " + warning + ".");
  }
  return notes;
}

std::vector<std::string> conclusions(const Report& report) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < report.runs.size(); ++i) {
    const std::optional<SearchResult>& search = report.runs[i].search;
    if (search) lines.push_back(server_prefix(report, i) + summarise(*search));
  }
  lines.emplace_back(verdict(report));
  return lines;
}

}  // namespace rateio::load
