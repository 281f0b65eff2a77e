#include "engine/rollout_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/text.h"
#include "config/canary.h"
#include "config/source.h"
#include "config/text_file.h"
#include "usage/records.h"
#include "wire/json.h"

namespace rateio::engine {
namespace {

namespace fs = std::filesystem;
using wire::Json;
using Phase = pool::RolloutProgress::Phase;

constexpr int64_t kFormat = 1;
constexpr std::string_view kName = "rollouts.json";
constexpr Bytes kLargestFile = mebibytes(256);
// In the order of Phase.
constexpr auto kPhases =
    std::to_array<std::string_view>({"trying", "waiting", "promoted", "rolled_back"});

template <typename T>
Result<const T*> member(const Json& object, std::string_view name) {
  const Json* found = object.find(name);
  if (found != nullptr && found->as<T>() != nullptr) return found->as<T>();
  return fail(Code::kUnavailable, "\"{}\" is missing or of the wrong type", name);
}

Result<RolloutRecord> decode_record(const Json& json) {
  RolloutRecord record;
  record.stable = *RATEIO_TRY(member<int64_t>(json, "stable"));
  record.canary = *RATEIO_TRY(member<int64_t>(json, "canary"));
  record.path = *RATEIO_TRY(member<std::string>(json, "path"));
  const int64_t step = *RATEIO_TRY(member<int64_t>(json, "step"));
  const std::string* word = RATEIO_TRY(member<std::string>(json, "phase"));
  const auto phase = static_cast<size_t>(std::ranges::find(kPhases, *word) - kPhases.begin());
  if (phase == kPhases.size() || step < 1 || step > INT32_MAX || record.stable < 1 ||
      record.canary < 0) {
    return fail(Code::kUnavailable, "it has an impossible phase, step or version");
  }
  record.progress = {static_cast<Phase>(phase), static_cast<uint32_t>(step - 1),
                     *RATEIO_TRY(member<std::string>(json, "reason"))};
  return record;
}

Result<RolloutRecords> decode(const fs::path& file) {
  const std::string text = RATEIO_TRY(config::read_text_file(file, kLargestFile));
  const Json json = RATEIO_TRY(wire::parse_json(text));
  if (const int64_t format = *RATEIO_TRY(member<int64_t>(json, "format")); format != kFormat) {
    return fail(Code::kUnsupported, "it has format {}, and this release reads only {}", format,
                kFormat);
  }
  const Json::Object* models = RATEIO_TRY(member<Json::Object>(json, "models"));
  RolloutRecords records;
  for (const auto& [name, entry] : *models) records[name] = RATEIO_TRY(decode_record(entry));
  return records;
}

std::string encode(const RolloutRecords& records) {
  Json::Object models;
  for (const auto& [name, record] : records) {
    const pool::RolloutProgress& progress = record.progress;
    models.emplace_back(name, Json{Json::Object{
                                  {"stable", Json{record.stable}},
                                  {"canary", Json{record.canary}},
                                  {"path", Json{record.path}},
                                  {"phase", Json{std::string(kPhases[index_of(progress.phase)])}},
                                  {"step", Json{int64_t{progress.step} + 1}},
                                  {"reason", Json{progress.reason}},
                              }});
  }
  const Json whole{Json::Object{{"format", Json{kFormat}}, {"models", Json{std::move(models)}}}};
  return wire::to_string(whole) + '\n';
}

// Returns errno, or 0.
int write_and_sync(const fs::path& path, int flags, std::string_view bytes) {
  const int file = open(path.c_str(), flags | O_CLOEXEC, 0640);
  if (file < 0) return errno;
  int cause = 0;
  while (cause == 0 && !bytes.empty()) {
    if (const ssize_t written = write(file, bytes.data(), bytes.size()); written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      cause = errno;
    }
  }
  // Some file systems cannot sync a folder.
  if (cause == 0 && fsync(file) != 0 && errno != EINVAL) cause = errno;
  close(file);
  return cause;
}

bool has_candidates(const config::Model& model) {
  return model.canary && !model.canary->candidates.empty();
}

config::Model as_stable(config::Model model, int64_t version, const fs::path& file) {
  // set_source() would forget a language model's settings.
  config::Model found;
  config::set_source(found, file);
  model.version = version;
  model.source = std::move(found.source);
  model.stamp = std::move(found.stamp);
  model.problem = std::move(found.problem);
  model.replaces.reset();
  model.canary.reset();
  return model;
}

std::vector<config::Model> versions_for(config::Model tried, const RolloutRecord& record,
                                        std::vector<std::string>& warnings) {
  const std::shared_ptr<const config::Canary> canary = tried.canary;
  const std::map<int64_t, fs::path>& files = canary->candidates;
  // One that has won keeps its forerunner, to be rolled back to.
  int64_t stable = record.canary == tried.version ? record.stable : record.winner();
  if (!files.contains(stable)) stable = stable == record.stable ? record.winner() : record.stable;
  tried.replaces.reset();
  if (stable == tried.version) return {tried};
  if (!files.contains(stable)) {
    tried.problem = fmt::format(
        "its stable version, {}, has no folder, and no other has won a rollout; put the folder "
        "back, or name the stable one with \"version\"",
        record.winner());
    tried.canary.reset();
    return {tried};
  }
  config::Model kept = as_stable(tried, stable, files.at(stable));
  // It is the highest only because a later one has been removed, and it has had its turn.
  if (tried.version < record.canary && !canary->is_named) {
    warnings.push_back(fmt::format(
        "model {}: version {} is passed over, since version {} was tried after it; to try it, name "
        "it as the canary's \"version\"",
        quote(tried.name), tried.version, record.canary));
    kept.canary = canary;
    return {kept};
  }
  tried.replaces = stable;
  std::vector<config::Model> both{std::move(kept), std::move(tried)};
  std::ranges::sort(both, {}, &config::Model::version);
  return both;
}

}  // namespace

Result<RolloutRecords> read_rollouts(const fs::path& folder) {
  const fs::path file = folder / kName;
  std::error_code error;
  if (folder.empty() || fs::status(file, error).type() == fs::file_type::not_found) return {};
  return decode(file).transform_error([&](const Error& cause) {
    return fail(Code::kUnavailable,
                "cannot read the rollouts in {}: {}; {}, or remove it to start every rollout "
                "again, even those that were rolled back",
                printable(file.string()), cause.message,
                cause.code == Code::kUnsupported ? "use the release that wrote it" : "restore it")
        .error();
  });
}

Result<> write_rollouts(const fs::path& folder, const RolloutRecords& records) {
  const fs::path file = folder / kName;
  const fs::path draft = file.string() + ".new";
  int cause = write_and_sync(draft, O_WRONLY | O_CREAT | O_TRUNC, encode(records));
  if (cause == 0 && rename(draft.c_str(), file.c_str()) != 0) cause = errno;
  if (cause == 0) cause = write_and_sync(folder, O_RDONLY | O_DIRECTORY, {});
  if (cause == 0) return {};
  return fail(Code::kInternal, "cannot write {}: {}", printable(file.string()),
              std::strerror(cause));
}

Result<> keep_stable_versions(config::Config& config) {
  if (std::ranges::none_of(config.models, has_candidates)) return {};
  const RolloutRecords records = RATEIO_TRY(read_rollouts(usage::records_folder(config.state)));
  const auto same_name = [](const config::Model& a, const config::Model& b) {
    return a.name == b.name;
  };
  std::vector<config::Model> models;
  for (const auto versions : config.models | std::views::chunk_by(same_name)) {
    const auto tried = std::ranges::find_if(versions, has_candidates);
    const auto record = records.find(versions.front().name);
    if (tried == versions.end() || record == records.end() ||
        (record->second.canary == tried->version && tried->replaces == record->second.stable)) {
      std::ranges::copy(versions, std::back_inserter(models));
    } else {
      std::ranges::move(versions_for(*tried, record->second, config.warnings),
                        std::back_inserter(models));
    }
  }
  config.models = std::move(models);
  return {};
}

}  // namespace rateio::engine
