#include <algorithm>

#include "base/log.h"
#include "cli/flag_value.h"
#include "cli/output.h"
#include "plan/simulate/read_scenario.h"
#include "plan/simulate/report.h"

namespace rateio::cli {
namespace {

namespace simulate = plan::simulate;

Result<> check_simulate_flags(const Given& given) {
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const auto& [one, other] : {Pair{"--replay", "--experiment"},
                                   {"--placements", "--experiment"},
                                   {"--placements", "--replay"},
                                   {"--defragment", "--experiment"},
                                   {"--defragment", "--replay"},
                                   {"--tenants", "--tenant-column"}}) {
    if (given.has(one) && given.has(other)) {
      return fail(Code::kInvalid, "{} does not go with {}", one, other);
    }
  }
  for (const std::string_view flag : {"--seeds", "--inflate"}) {
    if (given.has(flag) && !given.has("--experiment")) {
      return fail(Code::kInvalid, "{} needs --experiment", flag);
    }
  }
  if (given.has("--placements") && given.all("--policy").size() > 1) {
    return fail(Code::kInvalid, "--placements takes one --policy");
  }
  return {};
}

Result<> check_outputs(const Given& given) {
  for (const std::string_view output : {"--placements", "--html"}) {
    const std::optional<std::string> path = given.one(output);
    if (!path) continue;
    for (const std::string_view other : {"--nodes", "--pods", "--config", "--html"}) {
      std::error_code ignored;
      if (other != output && given.has(other) &&
          (*path == given.one(other) ||
           std::filesystem::equivalent(*path, *given.one(other), ignored))) {
        return fail(Code::kInvalid, "{} would overwrite the file of {}", output, other);
      }
    }
    RATEIO_TRY(check_writable(output, *path));
  }
  return {};
}

Result<simulate::Method> read_method(const Given& given) {
  using simulate::Policy;
  simulate::Method method{.is_timed = given.has("--timing")};
  method.on_progress = [](double part) { log::info("simulating: {:.0f}% done", 100 * part); };
  method.seed = RATEIO_TRY(read_count(given, "--seed", 0, UINT32_MAX)).value_or(1);
  if (given.has("--replay")) method.mode = simulate::Mode::kReplay;
  if (given.has("--experiment")) {
    method.mode = simulate::Mode::kExperiment;
    method.seeds = RATEIO_TRY(read_count(given, "--seeds", 1, simulate::kMostSeeds)).value_or(10);
    const auto read = [](const config::Setting& flag) { return flag.percent(0.01, 10); };
    method.load = RATEIO_TRY(read_flag<double>(given, "--inflate", read)).value_or(method.load);
  }
  for (const std::string& name : given.all("--policy")) {
    const auto policy = static_cast<Policy>(std::ranges::find(simulate::kPolicyNames, name) -
                                            simulate::kPolicyNames.begin());
    if (!std::ranges::contains(method.policies, policy)) method.policies.push_back(policy);
  }
  if (method.policies.empty()) {
    method.policies = {Policy::kRateio, Policy::kFgd, Policy::kBestFit};
    if (method.mode == simulate::Mode::kFill) method.policies.resize(1);
  }
  if (const auto goal = given.one("--defragment")) {
    method.defragment = goal == "card" ? cluster::Goal::kCard : cluster::Goal::kNode;
  }
  return method;
}

Result<simulate::Study> make_study(const Given& given) {
  RATEIO_TRY(check_simulate_flags(given));
  simulate::Method method = RATEIO_TRY(read_method(given));
  simulate::Sources sources{.nodes = *given.one("--nodes"),
                            .pods = *given.one("--pods"),
                            .config = given.one("--config"),
                            .tenant_column = given.one("--tenant-column").value_or(""),
                            .has_times = given.has("--replay"),
                            .seed = method.seed};
  sources.cards =
      RATEIO_TRY(read_count(given, "--cards", 1, cluster::kMostNodes * cluster::kMostCardsOnNode));
  sources.tenants = RATEIO_TRY(read_count(given, "--tenants", 1, cluster::kMostTenants));
  RATEIO_TRY(check_outputs(given));
  std::vector<std::string> warnings;
  Result<simulate::Scenario> scenario = read_scenario(sources, warnings);
  for (const std::string& warning : warnings) log::warning("{}", warning);
  return run_study(RATEIO_TRY(std::move(scenario)), std::move(method));
}

int run_simulate(const Given& given) {
  const Result<simulate::Study> study = make_study(given);
  if (!study) {
    log::error("{}", study.error().message);
    return kBadUsage;
  }
  bool is_whole = true;
  for (const auto& [flag, write] : {std::pair("--placements", &simulate::placements_csv),
                                    std::pair("--html", &simulate::to_html)}) {
    if (!given.has(flag)) continue;
    if (const Result<> written = write_file(flag, *given.one(flag), write(*study)); !written) {
      log::error("{}", written.error().message);
      is_whole = false;
    }
  }
  const bool printed =
      print_report(given.one("--format") == "json" ? to_json(*study) : to_text(*study));
  return printed && is_whole ? kDone : kFailed;
}

}  // namespace

Command simulate_command() {
  return {
      .name = "simulate",
      .summary = "Run the cluster's scheduler on a trace of pods, and compare it with others",
      .options =
          {
              {.name = "--nodes",
               .value = "FILE",
               .help = "CSV: sn, cpu_milli, memory_mib, gpu, model",
               .is_required = true},
              {.name = "--pods",
               .value = "FILE",
               .help = "CSV: name, cpu_milli, memory_mib, num_gpu, gpu_milli",
               .is_required = true},
              {"-c,--config", "FILE", "Tenants, quotas and rules, in YAML"},
              {"--policy",
               "NAME",
               "May be repeated; default rateio, in an experiment or a replay also fgd and "
               "best-fit",
               {simulate::kPolicyNames.begin(), simulate::kPolicyNames.end()},
               true},
              {"--placements", "FILE", "Write where each pod went, in CSV"},
              {"--defragment",
               "GOAL",
               "Then plan the fewest moves that free one",
               {"card", "node"}},
              {"--experiment", "", "Shuffle the pods and inflate them, once for each seed"},
              {"--seeds", "N", "Of an experiment; default 10"},
              {"--inflate", "PERCENT",
               "Of the cards, what an experiment's pods ask for; default 130%"},
              {"--replay", "", "Pods arrive, queue and end at their times"},
              {"--cards", "N", "Resize the cluster, keeping its mix of nodes"},
              {"--tenants", "N", "Deal the pods to so many tenants with equal guarantees"},
              {"--tenant-column", "NAME", "The column that says whose a pod is; default tenant"},
              {"--seed", "N", "For all that is random; default 1"},
              {"--timing", "", "Also report how long decisions took"},
              {"--html", "FILE", "Write a report with plots"},
              {"--format", "FORMAT", "How to print the report", {"table", "json"}},
          },
      .footer =
          "With neither --experiment nor --replay, pods are placed in the file's order and none "
          "ends.",
      .run = run_simulate};
}

}  // namespace rateio::cli
