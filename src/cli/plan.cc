#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "cli/flag_value.h"
#include "cli/output.h"
#include "plan/sharing/files.h"
#include "plan/sharing/report.h"
#include "plan/sharing/turns.h"

namespace rateio::cli {
namespace {

namespace sharing = plan::sharing;

// "0.45" or "45%".
Result<std::optional<double>> read_plan_part(const Given& given, std::string_view flag,
                                             double least, double most) {
  return read_flag<double>(given, flag, [&](const config::Setting& setting) {
    return setting.node().text.ends_with('%') ? setting.percent(least, most)
                                              : setting.number(least, most);
  });
}

Result<std::optional<Duration>> read_plan_time(const Given& given, std::string_view flag,
                                               Duration least, Duration most) {
  return read_flag<Duration>(given, flag, [&](const config::Setting& setting) -> Result<Duration> {
    const std::string& text = setting.node().text;
    const bool is_zero = text.starts_with('0') && !text.contains(',') &&
                         text.find_first_of("123456789") == std::string::npos;
    const Duration time = is_zero ? Duration() : RATEIO_TRY(setting.duration());
    if (time >= least && time <= most) return time;
    return setting.refuse(fmt::format("must be from {} to {}", to_string(least), to_string(most)));
  });
}

Result<> read_plan_hardware(const Given& given, sharing::Assumptions& assumed) {
  using std::chrono::microseconds;
  using std::chrono::seconds;
  const auto set = [](auto& field, const auto& value) { field = value.value_or(field); };
  const auto size = [](const config::Setting& setting) -> Result<Bytes> {
    const Bytes bytes = RATEIO_TRY(setting.size());
    // A bare 2048 is meant as MiB more often than as bytes.
    if (bytes == Bytes() || (bytes >= mebibytes(1) && bytes <= mebibytes(1 << 24))) return bytes;
    return setting.refuse("must be 0, or from 1MiB to 16TiB");
  };
  set(assumed.interference, RATEIO_TRY(read_plan_part(given, "--interference", 0, 3)));
  set(assumed.time_slice,
      RATEIO_TRY(read_plan_time(given, "--time-slice", microseconds(100), seconds(1))));
  set(assumed.switch_time, RATEIO_TRY(read_plan_time(given, "--switch-time", {}, seconds(1))));
  assumed.overhead = RATEIO_TRY(read_plan_time(given, "--overhead", {}, seconds(10)));
  set(assumed.context_memory, RATEIO_TRY(read_flag<Bytes>(given, "--context-memory", size)));
  set(assumed.model_memory, RATEIO_TRY(read_flag<Bytes>(given, "--model-memory", size)));
  set(assumed.most_processes, RATEIO_TRY(read_count(given, "--max-processes", 1, 48)));
  set(assumed.cards_per_machine, RATEIO_TRY(read_count(given, "--cards-per-machine", 1, 16)));
  set(assumed.solver_time,
      RATEIO_TRY(read_plan_time(given, "--solver-time", microseconds(1), seconds(3600))));
  return {};
}

Result<sharing::Assumptions> read_plan_assumptions(const Given& given) {
  sharing::Assumptions assumed;
  RATEIO_TRY(read_plan_hardware(given, assumed));
  const auto set = [](auto& field, const auto& value) { field = value.value_or(field); };
  const auto number = [&](std::string_view flag, double most) {
    return read_flag<double>(given, flag,
                             [&](const config::Setting& value) { return value.number(0, most); });
  };
  set(assumed.headroom, RATEIO_TRY(read_plan_part(given, "--headroom", 0, 3)));
  assumed.latency_budget = RATEIO_TRY(read_plan_part(given, "--latency-budget", 0.001, 1));
  set(assumed.isolation_premium, RATEIO_TRY(read_plan_part(given, "--isolation-premium", 0, 3)));
  set(assumed.burstiness, RATEIO_TRY(number("--burstiness", 20)));
  assumed.price = RATEIO_TRY(number("--price", 1e6));
  set(assumed.requests, RATEIO_TRY(read_count(given, "--requests", 1000, 200'000)));
  assumed.seed = RATEIO_TRY(read_count(given, "--seed", 0, UINT32_MAX)).value_or(1);
  assumed.is_by_rule = given.has("--sizing") ? given.one("--sizing") == "rule"
                                             : assumed.latency_budget && assumed.headroom == 0;
  if (assumed.is_by_rule && !assumed.latency_budget) {
    return fail(Code::kInvalid, "--sizing rule needs --latency-budget");
  }
  if (given.one("--isolation") == "process") assumed.isolation = sharing::Isolation::kProcess;
  if (given.one("--isolation") == "hardware") assumed.isolation = sharing::Isolation::kHardware;
  return assumed;
}

Result<> check_plan_output(const Given& given, const std::string& path) {
  for (const std::string_view input : {"--workloads", "--profiles", "--trace"}) {
    std::error_code ignored;
    if (given.has(input) && std::filesystem::equivalent(path, *given.one(input), ignored)) {
      return fail(Code::kInvalid, "--write would overwrite the file of {}", input);
    }
  }
  return check_writable("--write", path);
}

Result<sharing::Problem> read_plan_problem(const Given& given, std::vector<std::string>& warnings) {
  sharing::Assumptions assumed = RATEIO_TRY(read_plan_assumptions(given));
  if (given.has("--trace") && given.has("--burstiness")) {
    return fail(Code::kInvalid, "--burstiness does not go with --trace");
  }
  if (const auto path = given.one("--write")) RATEIO_TRY(check_plan_output(given, *path));
  std::vector<sharing::Workload> workloads =
      RATEIO_TRY(sharing::read_workloads({.path = *given.one("--workloads"),
                                          .trace = given.one("--trace"),
                                          .time_column = given.one("--time-column").value_or("")},
                                         warnings));
  if (!given.has("--requests")) assumed.requests = sharing::usual_requests(workloads.size());
  const auto profiles = RATEIO_TRY(plan::serving::read_profiles(*given.one("--profiles")));
  warnings.insert(warnings.end(), profiles.warnings.begin(), profiles.warnings.end());
  return make_problem(std::move(workloads), profiles,
                      {given.one("--card"), given.has("--any-device")}, assumed, warnings);
}

std::vector<sharing::Strategy> read_plan_strategies(const Given& given) {
  std::vector<sharing::Strategy> strategies;
  for (size_t i = 0; i < sharing::kStrategyNames.size(); ++i) {
    if (!given.has("--strategy") ||
        std::ranges::contains(given.all("--strategy"), sharing::kStrategyNames[i])) {
      strategies.push_back(static_cast<sharing::Strategy>(i));
    }
  }
  return strategies;
}

Result<> write_plan(const Given& given, const sharing::Problem& problem,
                    const sharing::Option* option) {
  if (!option) return fail(Code::kInvalid, "--write: there is no plan to write");
  const std::filesystem::path path = *given.one("--write");
  std::vector<std::string> warnings;
  if (!option->meets_slo()) warnings.emplace_back("the written plan misses an SLO in simulation");
  std::vector<std::string> files;
  // Manifests ask for cards, so a machine whose cores are one model's runs our server too.
  if (option->strategy == sharing::Strategy::kPool || !problem.hardware.is_card) {
    files = RATEIO_TRY(pool_configs(problem, *option, warnings));
  } else {
    const std::string image = given.one("--image").value_or("model-server");
    files.push_back(manifests(problem, *option, image));
    if (!given.has("--image")) warnings.emplace_back("name the pods' server with --image");
  }
  for (size_t i = 0; i < files.size(); ++i) {
    std::filesystem::path own = path;
    if (i > 0) {
      own.replace_filename(
          fmt::format("{}-{}{}", path.stem().string(), i + 1, path.extension().string()));
    }
    RATEIO_TRY(check_plan_output(given, own));
    RATEIO_TRY(write_file("--write", own, files[i]));
    log::info("wrote the plan for {} to {}", name_of(option->strategy), printable(own.string()));
  }
  for (const std::string& warning : warnings) log::warning("{}", warning);
  return {};
}

int run_plan(const Given& given) {
  std::vector<std::string> warnings;
  const Result<sharing::Problem> problem = read_plan_problem(given, warnings);
  for (const std::string& warning : warnings) log::warning("{}", warning);
  if (!problem) {
    log::error("{}", problem.error().message);
    return kBadUsage;
  }
  sharing::Comparison comparison = sharing::compare(*problem, read_plan_strategies(given));
  if (given.has("--highest-rate")) comparison.highest_rate = highest_pool_rate(*problem);
  for (const sharing::Unmet& unmet : comparison.unmet) log::error("{}", unmet.reason);

  bool is_done = std::ranges::any_of(comparison.options, &sharing::Option::is_feasible);
  if (given.has("--write")) {
    const Result<> written = write_plan(given, *problem, chosen_option(comparison));
    if (!written) log::error("{}", written.error().message);
    is_done &= written.has_value();
  }
  const std::optional<sharing::Remainder> rest = compare_remainder(*problem, comparison);
  is_done &= print_report(given.one("--format") == "json" ? to_json(*problem, comparison, rest)
                                                          : to_text(*problem, comparison, rest));
  return is_done ? kDone : kFailed;
}

}  // namespace

Command plan_command() {
  return {
      .name = "plan",
      .summary = "Find the fewest cards for each way of sharing, and recommend one",
      .options =
          {
              {.name = "--workloads",
               .value = "FILE",
               .help = "CSV: model, rate, slo_ms",
               .is_required = true},
              {.name = "--profiles",
               .value = "DIR",
               .help = "The models' profiles, as rateio profile writes them; or one file",
               .is_required = true},
              {"--card", "NAME", "Such as A100-80GB; default the device that the profiles name"},
              {"--any-device", "", "Take the profiles' times as they are for another --card"},
              {"--strategy",
               "NAME",
               "May be repeated; default all",
               {sharing::kStrategyNames.begin(), sharing::kStrategyNames.end()},
               true},
              {"--trace", "FILE", "CSV of arrival times, stretched to each model's rate"},
              {"--time-column", "NAME", "The traces' column of times"},
              {"--burstiness", "N", "The gaps' deviation over their mean; default 1, Poisson"},
              {"--headroom", "PART", "Spare capacity; default 10%"},
              {"--latency-budget", "PART", "Of its SLO, what a batch must stay under"},
              {"--sizing",
               "HOW",
               "Default simulation, or rule with --latency-budget and --headroom 0",
               {"simulation", "rule"}},
              {"--price", "N", "Of a device for an hour; default 2.50, or 0.05 a core"},
              {"--isolation",
               "LEVEL",
               "The least to recommend; default none",
               {"none", "process", "hardware"}},
              {"--isolation-premium", "PART", "What stronger isolation may cost; default 10%"},
              {"--interference", "PART", "How much slower MPS is than MIG; default 10%"},
              {"--time-slice", "TIME", "A process's turn on a card; default 2ms"},
              {"--switch-time", "TIME", "Lost between two turns; default 50us"},
              {"--overhead", "TIME", "For each request; default the profile's, or 200us"},
              {"--context-memory", "SIZE", "For each process on a card; default 512MiB"},
              {"--model-memory", "SIZE", "For a model whose profile has none; default 2GiB"},
              {"--max-processes", "N", "In one replica, under MPS; default 48"},
              {"--cards-per-machine", "N", "Behind one pool's queue; default 8"},
              {"--requests", "N", "In a replica's simulation; default 10000, fewer past 12 models"},
              {"--seed", "N", "For all that is random; default 1"},
              {"--solver-time", "TIME", "The most for one layout; default 2s"},
              {"--highest-rate", "", "Also find the most that one device of the pool serves"},
              {"--write", "FILE", "The recommended plan, or the one --strategy's, in YAML"},
              {"--image", "NAME", "The server in written manifests"},
              {"--format", "FORMAT", "How to print the report", {"table", "json"}},
          },
      .footer = "A PART is written 0.45 or 45%. It exits 1 when no way of sharing has a plan.",
      .run = run_plan};
}

}  // namespace rateio::cli
