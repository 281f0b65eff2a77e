#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "cli/flag_value.h"
#include "compare/report.h"
#include "config/language.h"
#include "config/text_file.h"
#include "load/read_scenario.h"
#include "load/read_stream.h"

namespace rateio::cli {
namespace {

using config::Setting;

// These mean what they do to `rateio load`, and are read by it.
constexpr auto kLoadFlags =
    std::to_array<std::string_view>({"--inputs", "--rows", "--length", "--shape", "--value",
                                     "--prompts", "--seed", "--price-per-hour"});

// A recording has settled all of these.
constexpr auto kInputFlags = std::to_array<std::string_view>(
    {"--inputs", "--rows", "--length", "--shape", "--value", "--prompts", "--seed", "--text",
     "--tokens", "--context", "--prompt-tokens", "--output-tokens", "--embeddings"});

Result<load::Scenario> read_load_flags(const Given& given) {
  load::FlagValues values{{"model", {"model"}}, {"concurrency", {"1"}}};
  for (const load::Flag& flag : load::kFlags) {
    if (std::ranges::contains(kLoadFlags, flag.flag)) values[flag.key] = given.all(flag.flag);
  }
  return load::read_scenario({}, values);
}

Result<std::string> read_text(const Setting& flag) {
  const std::filesystem::path path = RATEIO_TRY(flag.path());
  std::string text =
      RATEIO_TRY(flag.locate(config::read_text_file(path, load::kLargestInputsFile)));
  if (!is_utf8(text)) return flag.refuse("is not UTF-8; save the file in that encoding");
  return text;
}

Result<compare::InputFlags> read_inputs(const Given& given, const load::Scenario& scenario) {
  const load::Stream& stream = scenario.streams.front();
  compare::InputFlags inputs{
      .tensors = stream.inputs, .seed = scenario.seed, .texts = stream.language.prompts};
  for (const std::string_view flag : kInputFlags) {
    if (given.has(flag)) inputs.given.emplace_back(flag);
  }
  if (auto text = RATEIO_TRY(read_flag<std::string>(given, "--text", read_text))) {
    if (inputs.texts) return fail(Code::kInvalid, "--text does not go with --prompts");
    inputs.texts = std::make_shared<const std::vector<std::string>>(1, *text);
  }
  inputs.texts_file =
      printable(given.one(given.has("--text") ? "--text" : "--prompts").value_or(""));
  inputs.tokens = RATEIO_TRY(read_count(given, "--tokens", 2, compare::kMostTokens));
  inputs.prompt_tokens = RATEIO_TRY(read_count(given, "--prompt-tokens", 1, compare::kMostTokens));
  inputs.output_tokens = RATEIO_TRY(read_count(given, "--output-tokens", 1, compare::kMostTokens));
  return inputs;
}

Result<compare::Plan> read_plan(const Given& given, const load::Scenario& scenario) {
  compare::Plan plan{.sides = given.all("A"),
                     .embeds = given.has("--embeddings"),
                     .outputs = given.all("--output"),
                     .classes = given.all("--classes")};
  if (given.has("B")) plan.sides.push_back(*given.one("B"));
  plan.save = RATEIO_TRY(read_flag<std::filesystem::path>(
      given, "--save", [](const Setting& flag) { return flag.path(); }));
  if (plan.sides.size() < 2 && !plan.save) {
    return fail(Code::kInvalid, "name two models to compare, or one to record with --save FILE");
  }
  plan.inputs = RATEIO_TRY(read_inputs(given, scenario));
  plan.context = RATEIO_TRY(
      read_count(given, "--context", config::kShortestContext, compare::kLongestPassage));
  plan.threads = RATEIO_TRY(read_count(given, "--threads", 1, 1024));
  plan.runs = RATEIO_TRY(read_count(given, "--runs", 0, compare::kMostRuns));
  return plan;
}

Result<compare::Limits> read_limits(const Given& given) {
  compare::Limits limits;
  for (const compare::Threshold& threshold : compare::kThresholds) {
    const std::optional<std::string> text = given.one(threshold.flag);
    if (!text) continue;
    if (!given.has("B")) return fail(Code::kInvalid, "{} needs a second model", threshold.flag);
    std::optional<double>& limit = limits[threshold.flag];
    if (equal_ignoring_case(trim(*text), "off")) continue;
    limit = RATEIO_TRY(read_flag<double>(given, threshold.flag, [&](const Setting& flag) {
      return threshold.is_percent ? flag.percent(threshold.least, threshold.most)
                                  : flag.number(threshold.least, threshold.most);
    }));
  }
  return limits;
}

Result<compare::Report> make_report(const Given& given) {
  const load::Scenario scenario = RATEIO_TRY(read_load_flags(given));
  const compare::Plan plan = RATEIO_TRY(read_plan(given, scenario));
  const compare::Limits limits = RATEIO_TRY(read_limits(given));
  compare::Report report{.comparison = RATEIO_TRY(compare::run_comparison(plan)),
                         .price_per_hour = scenario.price_per_hour};
  report.verdict = compare::judge(report.comparison, limits);
  return report;
}

int run_compare(const Given& given) {
  const Result<compare::Report> report = make_report(given);
  if (!report) {
    log::error("{}", report.error().message);
    const Code code = report.error().code;
    const bool is_usage = code == Code::kInvalid || code == Code::kNotFound ||
                          code == Code::kTooLarge || code == Code::kUnsupported;
    return is_usage ? kBadUsage : kFailed;
  }
  fmt::println("{}", given.one("--format") == "json" ? to_json(*report) : to_text(*report));
  return report->verdict.failures.empty() ? kDone : kFailed;
}

}  // namespace

Command compare_command() {
  std::vector<Option> options{
      {.name = "A",
       .help = "The reference: an ONNX or GGUF file, hf://OWNER/REPO/FILE, or a recording",
       .is_required = true},
      {"B", "", "What is to replace it"},
      {"--save", "FILE", "Record the last model named, to stand for it in a later comparison"},
      {"--inputs", "FILE", "ONNX: requests in JSON; without it they are generated"},
      {"--rows", "N", "ONNX: the first axis, or a range; default 1"},
      {"--length", "N", "ONNX: other dynamic axes, or a range: 4..20; default 16"},
      {.name = "--shape", .value = "INPUT=1,3,224", .help = "ONNX: a whole shape", .repeats = true},
      {.name = "--value",
       .value = "INPUT=VALUE",
       .help = "ONNX: an input's value, or a range: 0..99",
       .repeats = true},
      {.name = "--output", .value = "NAME", .help = "ONNX: compare only this", .repeats = true},
      {.name = "--classes",
       .value = "NAME",
       .help = "ONNX: an output whose last axis has classes, for top-1",
       .repeats = true},
      {"--text", "FILE", "GGUF: a text to score; without one, random words"},
      {"--prompts", "FILE", "GGUF: a text to score or to embed on each line"},
      {"--embeddings", "", "GGUF: compare embeddings, though the models could generate"},
      {"--tokens", "N", "GGUF: the most to score; default 2048"},
      {"--context", "N", "GGUF: the most tokens in a passage; default 512"},
      {"--prompt-tokens", "N", "GGUF: what a timed run reads; default 128"},
      {"--output-tokens", "N", "GGUF: what a timed run writes; default 32"},
      {"--threads", "N", "GGUF: the cores that a run uses; default all"},
      {"--seed", "N", "For generated inputs; default 1"},
      {"--runs", "N", "Timed runs of each, or 0; default: about ten seconds' worth at most"},
      {"--price-per-hour", "PRICE", "What the whole device costs"},
  };
  for (const compare::Threshold& threshold : compare::kThresholds) {
    options.push_back({std::string(threshold.flag), threshold.is_percent ? "PERCENT" : "N",
                       fmt::format("{}; default {}", threshold.help,
                                   threshold.usual ? threshold.write(*threshold.usual) : "off")});
  }
  options.push_back({"--format", "FORMAT", "How to print the report", {"table", "json"}});
  return {.name = "compare",
          .summary = "Run two versions of a model on the same inputs, and report what changed",
          .options = std::move(options),
          .footer = "It exits 1 past a threshold. Any threshold may be \"off\".",
          .run = run_compare};
}

}  // namespace rateio::cli
