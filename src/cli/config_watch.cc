#include "cli/config_watch.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "base/clock.h"
#include "cli/reloader.h"
#include "config/encoder.h"
#include "config/text_file.h"
#include "config/triton/options.h"

namespace rateio::cli {
namespace {

// The files are read rather than watched, since no notification covers a swapped link, a bind mount
// and a network file system alike. A change counts once two looks in a row agree.
constexpr Duration kBeforeSecondLook = std::chrono::milliseconds(250);
// So that a repository of thousands of models takes at most a fiftieth of a core.
constexpr int kRestForEachLook = 50;
// A reload may fail for what no look sees, such as external weights that are still being copied.
constexpr Duration kFirstRetry = std::chrono::seconds(15);
constexpr Duration kLastRetry = std::chrono::minutes(15);

enum class ReloadState { kSettled, kUnderWay, kRefused };

}  // namespace

Result<Sha256> ConfigWatch::look(const config::Arguments& arguments) {
  if (!config::can_read_again(arguments)) {
    return fail(Code::kInvalid, "--watch: the config is a pipe, which cannot be read again");
  }
  const Result<config::Config> config = config::load(arguments);
  if (!config) return sha256(config.error().message);
  std::string seen;
  // The config and its key files.
  for (const std::filesystem::path& file : config->sandboxes.secrets) {
    seen += config::read_text_file(file).value_or("") + '\0';
  }
  for (const config::Model& model : config->models) {
    seen += fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n", model.name, model.version, model.stamp,
                        model.problem.value_or(""), model.triton ? model.triton->message : "",
                        model.language ? model.language->template_source : "");
    seen += config::options_of(model).stamp;
    const auto* path = std::get_if<std::filesystem::path>(&model.source);
    if (model.encoder || (path && config::find_local_tokenizer(*path)))
      seen += config::stamp_text_files(model);
  }
  return sha256(seen);
}

ConfigWatch::ConfigWatch(config::Arguments arguments, Sha256 first, Duration between_looks,
                         Reloader& reloader)
    : arguments_(std::move(arguments)),
      between_looks_(between_looks),
      reloader_(reloader),
      thread_([this, first](const std::stop_token& stop) { watch(first, stop); }) {}

void ConfigWatch::watch(Sha256 judged, const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "config watch");
  // The reloader may answer after this thread has ended.
  const auto state = std::make_shared<std::atomic<ReloadState>>(ReloadState::kSettled);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  Sha256 last = judged;
  Duration rest = between_looks_;
  Duration retry_after = kFirstRetry;
  Time asked;
  while (!std::condition_variable_any().wait_for(lock, stop, rest,
                                                 [&] { return stop.stop_requested(); })) {
    const Time began = now();
    const Sha256 seen = look(arguments_).value_or(judged);
    const bool is_steady = std::exchange(last, seen) == seen;
    rest = std::max(is_steady ? between_looks_ : kBeforeSecondLook,
                    (now() - began) * kRestForEachLook);
    if (!is_steady || *state == ReloadState::kUnderWay) continue;
    const bool is_retry = seen == judged;
    if (is_retry && (*state != ReloadState::kRefused || began < asked + retry_after)) continue;
    retry_after = is_retry ? std::min(retry_after * 2, kLastRetry) : kFirstRetry;
    judged = seen;
    asked = began;
    *state = ReloadState::kUnderWay;
    reloader_.ask("watch", [state](const Reloader::Changes& changes) {
      *state = changes ? ReloadState::kSettled : ReloadState::kRefused;
    });
  }
}

}  // namespace rateio::cli
