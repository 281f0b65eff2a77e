#include <filesystem>

#include "base/log.h"
#include "base/text.h"
#include "cli/advise_sources.h"
#include "cli/flag_value.h"
#include "cli/output.h"
#include "config/billing.h"
#include "config/sharing.h"
#include "config/text_file.h"
#include "plan/advise/manifests.h"
#include "plan/advise/report.h"

namespace rateio::cli {
namespace {

namespace advise = plan::advise;

// Adds a rule for each NAME=VALUE of a flag.
Result<> read_advice_rules(const Given& given, const std::string& flag, auto advise::Wish::* field,
                           const auto& read, advise::Settings& settings) {
  for (const std::string& text : given.all(flag)) {
    const size_t sign = text.rfind('=');
    if (sign == std::string::npos || sign == 0) {
      return fail(Code::kInvalid, "{}: {} is not NAMESPACE/NAME=VALUE", flag, quote(text));
    }
    advise::Rule& rule = settings.rules.emplace_back(text.substr(0, sign));
    rule.wish.*field = RATEIO_TRY(config::read_flag_value(flag, text.substr(sign + 1), read));
  }
  return {};
}

Result<advise::Settings> read_advice_settings(const Given& given) {
  advise::Settings settings;
  if (const auto file = given.one("--config")) {
    settings = RATEIO_TRY(advise::parse_settings(RATEIO_TRY(config::read_text_file(*file)), *file));
  }
  settings.insists = given.has("--insist");
  settings.headroom = RATEIO_TRY(read_flag<double>(given, "--headroom", advise::read_headroom))
                          .value_or(settings.headroom);
  settings.currency = RATEIO_TRY(read_flag<std::string>(given, "--currency", config::read_currency))
                          .value_or(settings.currency);
  if (given.has("--price")) settings.prices = {};
  for (const std::string& price : given.all("--price")) {
    if (const Result<> added = settings.prices.add(price); !added) {
      return fail(Code::kInvalid, "--price: {}", added.error().message);
    }
    settings.has_prices = true;
  }
  RATEIO_TRY(
      read_advice_rules(given, "--class", &advise::Wish::rank, config::read_class, settings));
  RATEIO_TRY(read_advice_rules(given, "--isolation", &advise::Wish::isolation,
                               advise::read_isolation, settings));
  for (const std::string& name : given.all("--exclude")) {
    settings.rules.push_back({name, {.is_excluded = true}});
  }
  return settings;
}

// Before the history is read, which may take minutes.
Result<> check_advice_outputs(const Given& given) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const bool overwrites = given.has("--overwrite");
  if (const auto page = given.one("--html")) {
    for (const std::string_view input : {"FILE", "--config"}) {
      for (const std::string& path : given.all(input)) {
        if (!fs::equivalent(path, *page, ignored)) continue;
        return fail(Code::kInvalid, "--html would overwrite the input {}", printable(path));
      }
    }
    if (!overwrites && fs::is_regular_file(*page, ignored) && !fs::is_empty(*page, ignored)) {
      return fail(Code::kInvalid, "--html: {} exists; --overwrite replaces it", printable(*page));
    }
    RATEIO_TRY(check_writable("--html", *page));
  }
  const auto folder = given.one("--out");
  if (folder && folder->empty()) return fail(Code::kInvalid, "--out needs a folder's name");
  if (!folder || !fs::exists(*folder, ignored)) return {};
  if (!fs::is_directory(*folder, ignored)) {
    return fail(Code::kInvalid, "--out: {} is not a folder", printable(*folder));
  }
  if (overwrites || fs::is_empty(*folder, ignored)) return {};
  return fail(Code::kInvalid, "--out: {} is not empty; name a new folder, or add --overwrite",
              printable(*folder));
}

Result<> write_advice_files(const Given& given, const advise::Advice& advice) {
  if (!advice.doubt.empty() && !given.has("--insist")) {
    return fail(Code::kInvalid, "--out: nothing is written, as {}; --insist writes it all the same",
                advice.doubt);
  }
  const std::vector<advise::Manifest> files = make_manifests(advice);
  if (files.empty()) {
    return fail(Code::kInvalid, "--out: nothing is written, as the metrics name no pod to patch");
  }
  const std::filesystem::path folder = *given.one("--out");
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = folder / name;
    std::error_code problem;
    std::filesystem::create_directories(path.parent_path(), problem);
    if (problem) {
      return fail(Code::kInvalid, "--out: cannot make {}: {}",
                  printable(path.parent_path().string()), problem.message());
    }
    RATEIO_TRY(write_file("--out", path, text));
  }
  log::info("wrote {} files to {}; read them, and then run its apply.sh with sh", files.size(),
            printable(folder.string()));
  return {};
}

int run_advise(const Given& given) {
  const auto failure = [](const Error& error, int status) {
    log::error("{}", error.message);
    return status;
  };
  const Result<advise::Settings> settings =
      check_advice_outputs(given).and_then([&] { return read_advice_settings(given); });
  if (!settings) return failure(settings.error(), kBadUsage);
  for (const std::string& warning : settings->warnings) log::warning("{}", warning);
  const Result<advise::History> history = read_history(given);
  if (!history) {
    return failure(history.error(), history.error().code == Code::kInvalid ? kBadUsage : kFailed);
  }
  const advise::Advice advice = make_advice(*history, *settings);
  for (const std::string& warning : advice.warnings) log::warning("{}", warning);
  const bool is_json = given.one("--format") == "json";
  int status = print_report(is_json ? to_json(*history, advice) : to_text(*history, advice))
                   ? kDone
                   : kFailed;
  if (const auto page = given.one("--html")) {
    const Result<> written = write_file("--html", *page, to_html(*history, advice));
    if (!written) status = failure(written.error(), kFailed);
  }
  if (given.has("--out")) {
    const Result<> written = write_advice_files(given, advice);
    if (!written) status = failure(written.error(), kFailed);
  }
  return status;
}

}  // namespace

Command advise_command() {
  std::vector<Option> options = advise_source_options();
  options.insert(
      options.end(),
      {{"-c,--config", "FILE", "Classes, sizes, tenants and prices, in YAML"},
       {"--price", "[MODEL=]AMOUNT", "Of a card for an hour; may be repeated", {}, true},
       {"--currency", "CODE", "Of the prices; default USD"},
       {"--headroom", "PERCENT", "On top of each workload's peak; default 25%"},
       {"--class", "NAME=CLASS", "online, batch or experiment; may be repeated", {}, true},
       {"--isolation", "NAME=WAY", "time-slice, mps, mig or whole; may be repeated", {}, true},
       {"--exclude", "NAME", "Leave a workload as it is; may be repeated", {}, true},
       {"--insist", "", "Size and write patches even from too little history"},
       {"--out", "DIR", "Write the patches, the Tenants and a script that applies them"},
       {"--html", "FILE", "Write a report with plots"},
       {"--overwrite", "", "Let --out and --html replace files"},
       {"--format", "FORMAT", "How to print the report", {"table", "json"}}});
  return {.name = "advise",
          .summary = "Say from measured use how workloads should share cards, and what that saves",
          .options = std::move(options),
          .footer = "A workload's NAME is NAMESPACE/NAME, and may have a * for any text.",
          .run = run_advise};
}

}  // namespace rateio::cli
