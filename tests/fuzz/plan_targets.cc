// Tables, logs and metrics, and the commands that plan from them.
#include "config/csv.h"
#include "config/text_file.h"
#include "load/trace.h"
#include "plan/advise/manifests.h"
#include "plan/advise/report.h"
#include "plan/advise/sources/assemble.h"
#include "plan/advise/sources/files.h"
#include "plan/serving/profile_file.h"
#include "plan/sharing/workloads.h"
#include "plan/simulate/read_scenario.h"
#include "plan/simulate/report.h"
#include "target.h"
#include "usage/prometheus/series.h"

namespace rateio::fuzz {
namespace {

Result<> csv_rows(std::string_view input) {
  const std::string text = RATEIO_TRY(config::decode_text(input));
  config::CsvReader reader(text);
  size_t line = 0;
  for (config::CsvRow row; RATEIO_TRY(reader.next(row));) {
    RATEIO_CHECK(std::exchange(line, row.line) < row.line);
    RATEIO_CHECK(!row.cells.empty() && row.cells.size() <= config::kMostCsvColumns);
    config::looks_like_units(row);
    config::looks_like_total(row);
  }
  return {};
}

Result<> load_trace(std::string_view input) {
  const load::Recording trace =
      RATEIO_TRY(load::parse_trace(RATEIO_TRY(config::decode_text(input)), "trace.csv", {}));
  const load::Trace& times = trace.times;
  RATEIO_CHECK(times.size() > 1 && times.front() == Duration() && times.back() > Duration());
  RATEIO_CHECK(std::ranges::is_sorted(times) && load::period(times) >= times.back());
  for (const auto& counts : {trace.prompt_tokens.counts, trace.output_tokens.counts}) {
    RATEIO_CHECK(counts.empty() || counts.size() == times.size());
  }
  return {};
}

// The nodes, the pods, the tenants, and the topology that a node may name as "links.txt".
Result<> simulation(std::string_view input) {
  namespace simulate = plan::simulate;
  const auto [nodes, pods, rules, links] = parts<4>(input);
  write("links.txt", links);
  simulate::Sources sources{write("nodes.csv", nodes), write("pods.csv", pods)};
  if (!rules.empty()) sources.config = write("tenants.yaml", rules);
  sources.has_times = pods.contains("creation_time");
  std::vector<std::string> warnings;
  const simulate::Study study = RATEIO_TRY(simulate::run_study(
      RATEIO_TRY(simulate::read_scenario(sources, warnings)),
      {sources.has_times ? simulate::Mode::kReplay : simulate::Mode::kFill, {{}}}));
  to_text(study);
  sure(wire::parse_json(to_json(study)));
  return {};
}

Result<> profile_table(std::string_view input) {
  namespace serving = plan::serving;
  serving::Profiles profiles;
  RATEIO_TRY(serving::add_profiles(RATEIO_TRY(config::decode_text(input)), "m.csv", profiles));
  for (const serving::Profile& profile : profiles.models) {
    for (const serving::Measurement& row : profile.rows) {
      RATEIO_CHECK(row.run_time() > Duration() && profile.timing(row.slices, row.processes));
    }
    serving::Profiles again;
    sure(serving::add_profiles(to_csv(profile), "m.csv", again));
    RATEIO_CHECK(again.models.at(0).rows.size() == profile.rows.size());
  }
  return {};
}

// The table, and a trace that it may name as "trace.csv".
Result<> workload_table(std::string_view input) {
  const auto [table, trace] = parts<2>(input);
  write("trace.csv", trace);
  std::vector<std::string> warnings;
  for (const plan::sharing::Workload& workload :
       RATEIO_TRY(plan::sharing::read_workloads({write("workloads.csv", table)}, warnings))) {
    RATEIO_CHECK(workload.rate > 0 && std::isfinite(workload.rate) && workload.slo > Duration());
  }
  return {};
}

// A file for `rateio advise`, and its settings. What kind of file it is, the command finds out.
Result<> advise_from(std::string_view input) {
  namespace advise = plan::advise;
  const auto [use, wishes] = parts<2>(input);
  advise::Settings settings;
  if (!wishes.empty()) settings = RATEIO_TRY(advise::parse_settings(wishes, "advise.yaml"));
  settings.insists = true;
  const advise::sources::Terms terms{.interval = std::chrono::seconds(30)};
  advise::sources::Recorder recorder(terms);
  RATEIO_TRY(read_files(recorder, std::array{write("input", use).string()}));
  const advise::History history = RATEIO_TRY(assemble(recorder));
  const advise::Advice advice = make_advice(history, settings);
  to_text(history, advice);
  to_html(history, advice);
  sure(wire::parse_json(to_json(history, advice)));
  for (const advise::Manifest& manifest : make_manifests(advice)) {
    const std::filesystem::path place = std::filesystem::path("/out") / manifest.path;
    RATEIO_CHECK(place.lexically_normal().native().starts_with("/out/"));
  }
  return {};
}

Result<> prometheus_answer(std::string_view input) {
  namespace promql = usage::promql;
  passes(promql::read_answer(422, input));
  std::vector<promql::Series> all;
  promql::append_later(all, RATEIO_TRY(promql::read_answer(200, input)).series);
  for (const promql::Series& series : all) {
    promql::own_label(series.labels, "namespace");
    for (const promql::Sample& sample : series.samples) RATEIO_CHECK(std::isfinite(sample.value));
  }
  return {};
}

}  // namespace

std::vector<Target> plan_targets() {
  return {{"csv", csv_rows},
          {"load_trace", load_trace},
          {"simulation", simulation},
          {"profile_table", profile_table},
          {"workload_table", workload_table},
          {"nvidia_smi_log", advise_from},
          {"metrics_text", advise_from},
          {"saved_queries", advise_from},
          {"prometheus_answer", prometheus_answer}};
}

}  // namespace rateio::fuzz
