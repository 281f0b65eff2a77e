#include "compare/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "wire/json.h"

namespace rateio::compare {
namespace {

using wire::Json;
using Number = std::optional<double>;
using Rows = std::vector<std::vector<std::string>>;

// One thing that is known of each side, for the table and for JSON.
struct Figure {
  enum class Unit { kPlain, kBytes, kMilliseconds };

  std::string_view key;
  std::string_view label;
  Unit unit = Unit::kPlain;
  Number value;
};

Number member(const std::optional<Timing>& timing, double Timing::* which) {
  return timing ? Number((*timing).*which) : std::nullopt;
}

Number tokens_per_second(const std::optional<Timing>& timing) {
  return timing ? Number(1000 * timing->tokens / timing->mean_ms) : std::nullopt;
}

// The same keys for any two sides of one kind.
std::vector<Figure> figures_of(const Report& report, size_t side) {
  using enum Figure::Unit;
  const Comparison& comparison = report.comparison;
  const Profile& own = comparison.sides[side].profile;
  const Kind kind = comparison.workload.kind;
  // The price buys every lane, and device time is that of one.
  const auto cost = [&](const std::optional<Timing>& timing, bool of_tokens) -> Number {
    if (!timing || !report.price_per_hour) return std::nullopt;
    const double hours = timing->device_ms / 3.6e6 / own.lanes;
    return 1e6 * hours * *report.price_per_hour / (of_tokens ? timing->tokens : 1);
  };
  std::vector<Figure> figures;
  const auto add = [&](std::string_view key, std::string_view label, Figure::Unit unit,
                       Number value) { figures.push_back({key, label, unit, value}); };
  const auto add_time = [&](std::string_view key, std::string_view label,
                            const std::optional<Timing>& timing, double Timing::* which) {
    add(key, label, kMilliseconds, member(timing, which));
  };
  if (const auto& tokens = comparison.tokens) {
    add("perplexity", "Perplexity", kPlain,
        tokens->tokens > 0 ? Number(tokens->perplexity[side]) : std::nullopt);
  }
  add("weights_bytes", "Weights", kBytes, own.weights.count);
  if (kind != Kind::kTensors) add("kv_cache_bytes", "KV cache", kBytes, own.cache.count);
  add("working_bytes", "Working memory", kBytes, own.working.count);
  add("memory_bytes", "Memory in all", kBytes, memory_of(own).count);
  if (kind == Kind::kLanguage) {
    add_time("prompt_p50_ms", "Prompt p50", own.request, &Timing::p50_ms);
    add_time("prompt_p95_ms", "Prompt p95", own.request, &Timing::p95_ms);
    add_time("prompt_device_ms", "Prompt device time", own.request, &Timing::device_ms);
    add_time("next_token_p50_ms", "Next token p50", own.next_token, &Timing::p50_ms);
    add_time("next_token_p95_ms", "Next token p95", own.next_token, &Timing::p95_ms);
    add_time("next_token_device_ms", "Next token device time", own.next_token, &Timing::device_ms);
    add("prompt_tokens_per_second", "Tokens in/s", kPlain, tokens_per_second(own.request));
    add("output_tokens_per_second", "Tokens out/s", kPlain, tokens_per_second(own.next_token));
    add("cost_per_million_prompt_tokens", "Cost per million tokens in", kPlain,
        cost(own.request, true));
    add("cost_per_million_output_tokens", "Cost per million tokens out", kPlain,
        cost(own.next_token, true));
    return figures;
  }
  add_time("p50_ms", "Latency p50", own.request, &Timing::p50_ms);
  add_time("p95_ms", "Latency p95", own.request, &Timing::p95_ms);
  add_time("device_ms", "Device time", own.request, &Timing::device_ms);
  add("cost_per_million_requests", "Cost per million requests", kPlain, cost(own.request, false));
  if (kind == Kind::kEmbeddings) {
    add("tokens_per_second", "Tokens/s", kPlain, tokens_per_second(own.request));
    add("cost_per_million_tokens", "Cost per million tokens", kPlain, cost(own.request, true));
  }
  return figures;
}

// Four digits, and no exponent for a figure of everyday size.
std::string plain(Number value) {
  if (!value) return "-";
  if (*value >= 1000 && *value < 1e12) return fmt::format("{:.0f}", *value);
  return fmt::format("{:.4g}", *value);
}

std::string cosine(Number value) { return value ? fmt::format("{:.6f}", *value) : "-"; }
std::string percent(Number value) { return value ? fmt::format("{:.2f}%", 100 * *value) : "-"; }

std::string cell_of(const Figure& figure) {
  if (figure.value && figure.unit == Figure::Unit::kBytes) {
    return to_string(Bytes{static_cast<uint64_t>(*figure.value)});
  }
  const bool is_time = figure.value && figure.unit == Figure::Unit::kMilliseconds;
  return plain(figure.value) + (is_time ? " ms" : "");
}

// The first column is words, and the rest are figures.
std::string lay_out(const Rows& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text = "\n";
  for (const auto& row : rows) {
    text += fmt::format("{:<{}}", row.front(), widths.front());
    for (size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

std::string drift_table(const Comparison& comparison) {
  if (const auto& tokens = comparison.tokens) {
    if (tokens->tokens == 0) return "";
    return lay_out(
        {{"DRIFT", "TOP-1", "MEAN KL", "WORST KL"},
         {"next token", percent(tokens->top1), plain(tokens->mean_kl), plain(tokens->worst_kl)}});
  }
  Rows rows{{"OUTPUT", "COSINE", "WORST", "ERROR", "LARGEST DIFFERENCE", "TOP-1", "EQUAL"}};
  for (const OutputDrift& output : comparison.outputs) {
    rows.push_back({printable(output.name), cosine(output.mean_cosine), cosine(output.worst_cosine),
                    percent(output.error), plain(output.largest_difference), percent(output.top1),
                    percent(output.equal)});
  }
  return lay_out(rows);
}

std::string figure_table(const Report& report) {
  const bool has_b = report.comparison.sides.size() > 1;
  const std::vector<Figure> a = figures_of(report, 0);
  const std::vector<Figure> b = figures_of(report, has_b ? 1 : 0);
  Rows rows{{"", "A", "B", "CHANGE"}};
  for (size_t i = 0; i < a.size(); ++i) {
    if (!a[i].value && !b[i].value) continue;
    rows.push_back({std::string(a[i].label), cell_of(a[i]), cell_of(b[i]),
                    a[i].value > 0 && b[i].value
                        ? fmt::format("{:+.1f}%", 100 * (*b[i].value / *a[i].value - 1))
                        : "-"});
  }
  for (auto& row : rows) row.resize(has_b ? 4 : 2);
  return lay_out(rows);
}

std::string describe_inputs(const Comparison& comparison) {
  const Workload& workload = comparison.workload;
  const std::string from = (workload.is_generated ? "generated with " : "from ") + workload.origin;
  if (!comparison.tokens) return fmt::format("Requests: {}, {}\n", workload.requests.size(), from);
  std::string text = fmt::format("Tokens scored: {}, in passages of up to {}, {}\n",
                                 comparison.tokens->tokens, workload.context, from);
  if (!comparison.sides.back().profile.request) return text;
  return text + fmt::format("A timed run reads {} tokens and writes {}\n", workload.prompt_tokens,
                            workload.output_tokens);
}

Json number(Number value) { return value && std::isfinite(*value) ? Json{*value} : Json{}; }
Json count(uint64_t value) { return {static_cast<int64_t>(value)}; }
Json pair_of(const std::array<uint64_t, 2>& counts) {
  return {Json::Object{{"a", count(counts[0])}, {"b", count(counts[1])}}};
}

Json side_json(const Report& report, size_t side) {
  if (side >= report.comparison.sides.size()) return {};
  const Profile& profile = report.comparison.sides[side].profile;
  Json::Object members{{"model", {profile.model}},
                       {"recorded", {report.comparison.sides[side].is_recorded}},
                       {"runtime", {profile.runtime}},
                       {"device", {profile.device}},
                       {"lanes", count(profile.lanes)},
                       {"threads", count(profile.threads)},
                       {"runs", count(profile.request.value_or(Timing{}).runs)}};
  for (const Figure& figure : figures_of(report, side)) {
    members.emplace_back(figure.key, figure.unit == Figure::Unit::kBytes
                                         ? count(static_cast<uint64_t>(*figure.value))
                                         : number(figure.value));
  }
  return {std::move(members)};
}

Json output_json(const OutputDrift& output) {
  return {Json::Object{{"name", {printable(output.name)}},
                       {"mean_cosine", number(output.mean_cosine)},
                       {"worst_cosine", number(output.worst_cosine)},
                       {"error", number(output.error)},
                       {"largest_difference", number(output.largest_difference)},
                       {"top1", number(output.top1)},
                       {"equal", number(output.equal)},
                       {"not_finite", pair_of(output.not_finite)},
                       {"other_shapes", count(output.other_shapes)}}};
}

Json tokens_json(const TokenDrift& tokens) {
  const auto measured = [&](double value) { return tokens.tokens > 0 ? number(value) : Json{}; };
  return {Json::Object{{"tokens", count(tokens.tokens)},
                       {"top1", measured(tokens.top1)},
                       {"mean_kl", measured(tokens.mean_kl)},
                       {"worst_kl", measured(tokens.worst_kl)},
                       {"kl_is_exact", {tokens.is_kl_exact}},
                       {"not_finite", pair_of(tokens.not_finite)}}};
}

}  // namespace

std::string to_text(const Report& report) {
  const Comparison& comparison = report.comparison;
  std::string text;
  for (size_t side = 0; side < comparison.sides.size(); ++side) {
    const Profile& profile = comparison.sides[side].profile;
    text += fmt::format("{}: {}\n   {}{} on {}; timed runs: {}\n", "AB"[side], profile.model,
                        comparison.sides[side].is_recorded ? "as recorded: " : "", profile.runtime,
                        profile.device, profile.request.value_or(Timing{}).runs);
  }
  text += describe_inputs(comparison);
  if (comparison.sides.size() > 1) text += drift_table(comparison);
  text += figure_table(report) + '\n';
  for (const std::string& note : report.verdict.notes) text += note + '\n';
  for (const Verdict::Failure& failure : report.verdict.failures) {
    text += "FAILED: " + failure.message + '\n';
  }
  if (report.verdict.failures.empty() && comparison.sides.size() > 1) {
    text += "Passed: B is within every threshold.";
  }
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

std::string to_json(const Report& report) {
  const Comparison& comparison = report.comparison;
  const Workload& workload = comparison.workload;
  const bool has_b = comparison.sides.size() > 1;
  Json::Array outputs;
  for (const OutputDrift& output : comparison.outputs) {
    if (has_b) outputs.push_back(output_json(output));
  }
  Json::Array failures;
  for (const Verdict::Failure& failure : report.verdict.failures) {
    failures.push_back(
        {Json::Object{{"check", {std::string(failure.check)}}, {"message", {failure.message}}}});
  }
  Json::Array notes;
  for (const std::string& note : report.verdict.notes) notes.push_back({note});
  const Json::Object inputs{{"generated", {workload.is_generated}},
                            {"origin", {workload.origin}},
                            {"requests", count(workload.requests.size())}};
  return wire::to_string({Json::Object{
      {"passed", {failures.empty()}},
      {"kind", {std::string(name_of(workload.kind))}},
      {"inputs", {inputs}},
      {"a", side_json(report, 0)},
      {"b", side_json(report, 1)},
      {"outputs", {std::move(outputs)}},
      {"next_token", has_b && comparison.tokens ? tokens_json(*comparison.tokens) : Json{}},
      {"failures", {failures}},
      {"notes", {std::move(notes)}}}});
}

}  // namespace rateio::compare
