#include "cli/reloader.h"

#include <fmt/ranges.h>
#include <pthread.h>

#include "base/log.h"
#include "cli/listeners.h"
#include "cli/setup.h"
#include "engine/accountant.h"
#include "engine/changes.h"
#include "engine/entries.h"
#include "engine/reload.h"
#include "engine/sandbox/sandbox.h"

namespace rateio::cli {
namespace {

constexpr size_t kMostWaiting = 64;
constexpr size_t kMostChangesLogged = 20;

void log_outcome(const Reloader::Changes& changes) {
  if (!changes) {
    log::error("the new config is refused, and the old one stays: {}", changes.error().message);
  } else if (changes->empty()) {
    log::info("reloaded the config: nothing has changed");
  } else {
    const size_t shown = std::min(changes->size(), kMostChangesLogged);
    log::info("reloaded the config: {}{}",
              fmt::to_string(fmt::join(std::span(*changes).first(shown), "; ")),
              shown < changes->size() ? fmt::format("; and {} more", changes->size() - shown) : "");
  }
}

}  // namespace

Reloader::Reloader(config::Arguments arguments, engine::Engine& engine, Listeners& listeners,
                   const engine::Accountant& accountant)
    : arguments_(std::move(arguments)),
      engine_(engine),
      listeners_(listeners),
      accountant_(accountant),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Reloader::allow() {
  const std::scoped_lock lock(mutex_);
  is_allowed_ = true;
  changed_.notify_all();
}

void Reloader::ask(std::string actor, Done done) {
  std::unique_lock lock(mutex_);
  const bool has_stopped = has_stopped_;
  if (!has_stopped && asked_.size() < kMostWaiting) {
    asked_.emplace_back(std::move(actor), std::move(done));
    changed_.notify_all();
    return;
  }
  lock.unlock();
  if (!done) return;
  done(has_stopped ? fail(Code::kUnavailable, "the server is stopping")
                   : fail(Code::kOverloaded, "the limit of {} reloads are waiting", kMostWaiting));
}

void Reloader::stop() {
  thread_.request_stop();
  thread_.join();
  std::unique_lock lock(mutex_);
  has_stopped_ = true;
  auto left = std::exchange(asked_, {});
  lock.unlock();
  for (auto& [actor, done] : left) ask(std::move(actor), std::move(done));
}

void Reloader::work(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "reload");
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return is_allowed_ && !asked_.empty(); }) &&
         !stop.stop_requested()) {
    auto asked = std::exchange(asked_, {});
    lock.unlock();
    const Changes changes = reload(stop);
    engine_.metrics().count_reload(changes.has_value());
    for (const auto& [actor, done] : asked) {
      engine_.audit().record(
          {.actor = actor,
           .action = "reload",
           .succeeded = changes.has_value(),
           .details = changes ? *changes : std::vector{changes.error().message}});
    }
    log_outcome(changes);
    for (auto& [actor, done] : asked) {
      if (done) done(changes);
    }
    lock.lock();
  }
}

Reloader::Changes Reloader::reload(const std::stop_token& stop) {
  if (std::error_code error;
      arguments_.file &&
      (std::filesystem::is_other(*arguments_.file, error) || *arguments_.file == "/dev/stdin")) {
    return fail(Code::kInvalid, "the config came through a pipe, which cannot be read again");
  }
  const std::shared_ptr<const engine::Catalog> before = engine_.catalog();
  engine::Edition fresh{RATEIO_TRY(config::load(arguments_))};
  // Before devices are allotted, which would stumble over a new one.
  RATEIO_TRY(engine::check_needs_no_restart(before->config(), fresh.config));
  if (fresh.config.open && !before->config().open) {
    return fail(Code::kInvalid,
                "it has no tenants, so anyone could use every model; that needs a restart");
  }
  fresh.permits = RATEIO_TRY(allot(fresh.config, engine_.devices()));
  RATEIO_TRY(listeners_.check(fresh.config));
  RATEIO_TRY(accountant_.check(fresh.config));
  if (engine::sandboxes_of(before->config()).empty()) {
    RATEIO_TRY(engine::prepare_sandboxes(fresh.config, fresh.permits, engine_.devices()));
  }
  std::vector<std::string> changes = RATEIO_TRY(engine::reload(engine_, fresh, stop));
  listeners_.apply(fresh.config);
  choose_log_format(arguments_, fresh.config);
  for (const std::string& warning : fresh.config.warnings) {
    if (!std::ranges::contains(before->config().warnings, warning)) log::warning("{}", warning);
  }
  return changes;
}

}  // namespace rateio::cli
