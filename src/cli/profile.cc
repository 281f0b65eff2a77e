#include <algorithm>
#include <csignal>

#include "base/log.h"
#include "base/text.h"
#include "cli/flag_value.h"
#include "cli/output.h"
#include "config/partial_file.h"
#include "load/read_scenario.h"
#include "plan/serving/profile_file.h"
#include "profile/report.h"
#include "wire/proto_codec.h"

namespace rateio::cli {
namespace {

using plan::serving::Profile;

constexpr uint32_t kUsualProfileRuns = 50;
constexpr Duration kUsualProfileTime = std::chrono::minutes(1);
constexpr Duration kShortestProfileTime = std::chrono::milliseconds(100);

// These mean what they do to `rateio load`, and are read by it.
Result<load::Scenario> read_request_flags(const Given& given) {
  constexpr auto kOwn =
      std::to_array<std::string_view>({"--inputs", "--length", "--shape", "--value", "--seed"});
  load::FlagValues values{{"model", {"model"}}, {"concurrency", {"1"}}};
  for (const load::Flag& flag : load::kFlags) {
    if (std::ranges::contains(kOwn, flag.flag)) values[flag.key] = given.all(flag.flag);
  }
  return load::read_scenario({}, values);
}

Result<profile::Order> read_profile_order(const Given& given) {
  profile::Order order{.model = given.one("MODEL").value_or(""),
                       .scenario = RATEIO_TRY(read_request_flags(given))};
  const uint32_t most = RATEIO_TRY(read_count(given, "--max-batch", 1, plan::serving::kMostBatch))
                            .value_or(engine::kDefaultMaxBatch);
  for (uint32_t batch = 1; batch < most; batch *= 2) order.ladder.batches.push_back(batch);
  order.ladder.batches.push_back(most);
  order.ladder.runs =
      RATEIO_TRY(read_count(given, "--runs", 3, compare::kMostRuns)).value_or(kUsualProfileRuns);
  order.ladder.time_limit =
      RATEIO_TRY(read_flag<Duration>(given, "--time-limit", [](const config::Setting& flag) {
        return flag.duration();
      })).value_or(kUsualProfileTime);
  if (order.ladder.time_limit < kShortestProfileTime) {
    return fail(Code::kInvalid, "--time-limit must be at least {}",
                to_string(kShortestProfileTime));
  }
  order.memory = RATEIO_TRY(
      read_flag<Bytes>(given, "--memory", [](const config::Setting& flag) { return flag.size(); }));
  order.slices = RATEIO_TRY(read_count(given, "--slices", 1, plan::serving::kMostSlices));
  return order;
}

std::filesystem::path profile_path(const Given& given, const Profile& profile) {
  std::error_code ignored;
  const std::string output = given.one("--output").value_or("");
  const bool is_folder =
      output.empty() || output.ends_with('/') || std::filesystem::is_directory(output, ignored);
  return is_folder ? std::filesystem::path(output) / (profile.model + ".csv")
                   : std::filesystem::path(output);
}

// `fresh`, with what the file has for other sizes of the same card.
Result<Profile> with_stored_rows(const Given& given, const Profile& fresh) {
  const std::filesystem::path path = profile_path(given, fresh);
  const auto refuse = [&](std::string_view why) {
    return fail(Code::kInvalid, "cannot add to {}: {}. Choose another --output, or --replace it",
                printable(path.string()), why);
  };
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return fresh;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    return fail(Code::kInvalid, "--output: {} is not a plain file", printable(path.string()));
  }
  if (given.has("--replace") || std::filesystem::is_empty(path, ignored)) return fresh;
  const Result<plan::serving::Profiles> stored = plan::serving::read_profiles(path);
  if (!stored) return refuse(stored.error().message);
  for (const Profile& known : stored->models) {
    if (known.model != fresh.model) return refuse("it has the model " + quote(known.model));
  }
  const Profile& known = stored->models.front();
  if (known.source.empty()) return refuse("it does not say which file it is a profile of");
  if (known.source != fresh.source) return refuse("it is a profile of " + quote(known.source));
  if (const auto reason = why_apart(known, fresh)) return refuse("this profile " + *reason);
  return updated(known, fresh);
}

// Holding the claim keeps out a run on another instance of the card, which may end at the same
// time.
Result<config::PartialFile> claim_profile(const std::filesystem::path& path) {
  const std::filesystem::path partial =
      path.parent_path() / ("." + path.filename().string() + ".partial");
  for (int attempt = 0; attempt < 500; ++attempt) {
    auto file = RATEIO_TRY(config::PartialFile::try_claim(partial));
    if (file) return *std::move(file);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return fail(Code::kUnavailable, "another process is writing {}", printable(path.string()));
}

Result<std::string> make_profile(const Given& given) {
  const auto claim = [&](const Profile& profile) {
    std::error_code ignored;
    return claim_profile(std::filesystem::absolute(profile_path(given, profile), ignored));
  };
  const auto can_be_stored = [&](const Profile& profile) -> Result<> {
    RATEIO_TRY(with_stored_rows(given, profile));
    if (const auto file = claim(profile); !file) {
      return fail(Code::kInvalid, "--output: {}", file.error().message);
    }
    return {};
  };
  const profile::Findings findings =
      RATEIO_TRY(profile::profile_model(RATEIO_TRY(read_profile_order(given)), can_be_stored));
  const std::filesystem::path path = profile_path(given, findings.profile);
  config::PartialFile file = RATEIO_TRY(claim(findings.profile));
  RATEIO_TRY(file.append(to_csv(RATEIO_TRY(with_stored_rows(given, findings.profile)))));
  std::error_code ignored;
  RATEIO_TRY(file.publish(std::filesystem::absolute(path, ignored)));
  return given.one("--format") == "json" ? to_json(findings, path.string())
                                         : to_text(findings, path.string());
}

int run_profile(const Given& given) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  wire::silence_protobuf();
  const Result<std::string> report = make_profile(given);
  if (report) return print_report(*report) ? kDone : kFailed;
  log::error("{}", report.error().message);
  constexpr std::array kUsage{Code::kInvalid, Code::kNotFound, Code::kTooLarge, Code::kUnsupported};
  return std::ranges::contains(kUsage, report.error().code) ? kBadUsage : kFailed;
}

}  // namespace

Command profile_command() {
  return {
      .name = "profile",
      .summary = "Measure a model's latency and memory by batch size, for `rateio plan`",
      .options =
          {{.name = "MODEL",
            .help = "An ONNX file or hf://OWNER/REPO/FILE, or either after NAME=",
            .is_required = true},
           {"-o,--output", "PATH", "The profile's file, or its folder; default NAME.csv"},
           {"--replace", "", "Drop what that file has, rather than add to it"},
           {"--max-batch", "N", "The largest batch to try; default 32"},
           {"--length", "N", "The size of dynamic axes after the first; default 16"},
           {.name = "--shape", .value = "INPUT=1,3,224", .help = "A whole shape", .repeats = true},
           {.name = "--value",
            .value = "INPUT=VALUE",
            .help = "An input's value, or a range: 0..99",
            .repeats = true},
           {"--inputs", "FILE", "Requests in JSON, in place of generated ones"},
           {"--seed", "N", "For generated inputs; default 1"},
           {"--runs", "N", "Timed runs at each batch size; default 50"},
           {"--time-limit", "TIME", "For measuring, once the model is loaded; default 1m"},
           {"--memory", "SIZE", "The most that the model may take; default all that it could"},
           {"--slices", "N", "The MIG instance's compute slices; default from its name"},
           {"--format", "FORMAT", "How to print the report", {"table", "json"}}},
      .footer = "Runs on MIG instances of several sizes add up to one profile.",
      .run = run_profile};
}

}  // namespace rateio::cli
