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
// The models before a broken one are loaded in vain, so that is kept to a few.
constexpr size_t kMostTriedTogether = 64;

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

Reloader::Reloader(config::Arguments arguments, config::Config known, engine::Engine& engine,
                   Listeners& listeners, const engine::Accountant& accountant)
    : arguments_(std::move(arguments)),
      known_(std::move(known)),
      engine_(engine),
      listeners_(listeners),
      accountant_(accountant),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Reloader::allow() {
  const std::scoped_lock lock(mutex_);
  is_allowed_ = true;
  changed_.notify_all();
}

void Reloader::ask(std::string actor, Done done) { queue({std::move(actor), {}, std::move(done)}); }

void Reloader::ask_for(std::string actor, config::ModelChange change, Done done) {
  queue({std::move(actor), std::move(change), std::move(done)});
}

void Reloader::queue(Asked asked) {
  std::unique_lock lock(mutex_);
  const bool has_stopped = has_stopped_;
  if (!has_stopped && asked_.size() < kMostWaiting) {
    asked_.push_back(std::move(asked));
    changed_.notify_all();
    return;
  }
  lock.unlock();
  if (!asked.done) return;
  asked.done(has_stopped
                 ? fail(Code::kUnavailable, "the server is stopping")
                 : fail(Code::kOverloaded, "the limit of {} reloads, loads and unloads are waiting",
                        kMostWaiting));
}

void Reloader::stop() {
  thread_.request_stop();
  thread_.join();
  std::unique_lock lock(mutex_);
  has_stopped_ = true;
  auto left = std::exchange(asked_, {});
  lock.unlock();
  for (Asked& asked : left) queue(std::move(asked));
}

void Reloader::work(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "reload");
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return is_allowed_ && !asked_.empty(); }) &&
         !stop.stop_requested()) {
    std::vector<Asked> turn;
    do {
      turn.push_back(std::move(asked_.front()));
      asked_.pop_front();
    } while (!turn.front().change && !asked_.empty() && !asked_.front().change);
    lock.unlock();
    const std::optional<config::ModelChange>& change = turn.front().change;
    const Changes changes = change ? change_model(*change, stop) : reload(stop);
    if (!change) engine_.metrics().count_reload(changes.has_value());
    for (const Asked& asked : turn) audit(asked, changes);
    if (!change) log_outcome(changes);
    if (!change && !changes && known_.control->mode == config::ModelControl::Mode::kPoll)
      follow_each_model(stop);
    for (Asked& asked : turn) {
      if (asked.done) asked.done(changes);
    }
    lock.lock();
  }
}

void Reloader::audit(const Asked& asked, const Changes& changes) {
  usage::AuditEvent event{.actor = asked.actor,
                          .action = "reload",
                          .succeeded = changes.has_value(),
                          .details = changes ? *changes : std::vector{changes.error().message}};
  if (asked.change) {
    event.action = asked.change->is_load ? "model.load" : "model.unload";
    event.object = asked.change->name;
  }
  engine_.audit().record(event);
}

Result<config::Config> Reloader::read() const {
  if (config::can_read_again(arguments_)) return config::load(arguments_);
  return fail(Code::kInvalid, "the config came through a pipe, which cannot be read again");
}

Reloader::Changes Reloader::reload(const std::stop_token& stop) {
  config::Config fresh = RATEIO_TRY(read());
  fresh.control = known_.control;
  // Before devices are allotted, which would stumble over a new one.
  RATEIO_TRY(engine::check_needs_no_restart(known_, fresh));
  if (fresh.open && !known_.open) {
    return fail(Code::kInvalid,
                "it has no tenants, so anyone could use every model; that needs a restart");
  }
  RATEIO_TRY(listeners_.check(fresh));
  RATEIO_TRY(accountant_.check(fresh));
  std::vector<std::string> changes = RATEIO_TRY(install(std::move(fresh), stop));
  listeners_.apply(known_);
  choose_log_format(arguments_, known_);
  return changes;
}

Reloader::Changes Reloader::change_model(const config::ModelChange& change,
                                         const std::stop_token& stop) {
  config::Config next = known_;
  std::set<std::string> wanted;
  if (change.is_load) {
    const config::Config fresh = RATEIO_TRY(read());
    wanted = RATEIO_TRY(config::wish_loaded(next, fresh, change.name));
    next.warnings = fresh.warnings;
  } else {
    config::wish_unloaded(next, change);
  }
  // An ensemble comes back with its step, and one that is broken must not keep the step out.
  std::set<std::string> bystanders;
  for (const config::Model& model : next.models) {
    if (model.ensemble && !wanted.contains(model.name)) bystanders.insert(model.name);
  }
  std::vector<std::string> changes = RATEIO_TRY(install(std::move(next), stop, bystanders));
  // One that has not changed may have been evicted, or have failed.
  RATEIO_TRY(engine::load_now(engine_, wanted, stop));
  return changes;
}

// As in Triton, a model that cannot be loaded does not hold back the changes to others. Each try
// copies the whole config, so they go in groups that grow with success and shrink with failure.
void Reloader::follow_each_model(const std::stop_token& stop) {
  const Result<config::Config> fresh = read();
  if (!fresh) return;
  std::map<std::string, std::pair<config::Config, config::Config>> versions;
  for (const config::Model& model : known_.models)
    versions[model.name].first.models.push_back(model);
  for (const config::Model& model : fresh->models)
    versions[model.name].second.models.push_back(model);
  std::vector<std::pair<config::ModelChange, std::vector<std::string>>> changed;
  for (const auto& [name, both] : versions) {
    std::vector<std::string> lines = engine::list_changes(both.first, both.second);
    if (!lines.empty()) changed.push_back({{name, !both.second.models.empty()}, std::move(lines)});
  }
  size_t size = 1;
  for (std::span left = changed; !left.empty() && !stop.stop_requested();) {
    const std::span group = left.first(std::min(size, left.size()));
    std::set<std::string> names;
    for (const auto& [change, lines] : group) names.insert(change.name);
    config::Config next = known_;
    const Changes changes = config::take_models(next, *fresh, names).and_then([&] {
      return install(std::move(next), stop);
    });
    size = changes ? std::min(2 * size, kMostTriedTogether) : (group.size() + 1) / 2;
    if (!changes && group.size() > 1) continue;
    for (const auto& [change, lines] : group) {
      audit({"watch", change}, group.size() == 1 ? changes : lines);
    }
    left = left.subspan(group.size());
  }
}

Reloader::Changes Reloader::install(config::Config next, const std::stop_token& stop,
                                    const std::set<std::string>& bystanders) {
  engine::Edition fresh{next};
  config::select_models(fresh.config);
  fresh.permits = RATEIO_TRY(allot(fresh.config, engine_.devices()));
  const std::shared_ptr<const engine::Catalog> before = engine_.catalog();
  if (engine::sandboxes_of(before->config()).empty()) {
    RATEIO_TRY(engine::prepare_sandboxes(fresh.config, fresh.permits, engine_.devices()));
  }
  std::vector<std::string> changes = RATEIO_TRY(engine::reload(engine_, fresh, stop, bystanders));
  for (const std::string& warning : fresh.config.warnings) {
    if (!std::ranges::contains(before->config().warnings, warning)) log::warning("{}", warning);
  }
  known_ = std::move(next);
  return changes;
}

}  // namespace rateio::cli
