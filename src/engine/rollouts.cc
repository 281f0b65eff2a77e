#include "engine/rollouts.h"

#include <fmt/ranges.h>
#include <pthread.h>

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "config/canary.h"
#include "config/hub.h"
#include "engine/engine.h"
#include "engine/rollout_signs.h"
#include "engine/tracked_rollout.h"
#include "telemetry/rollout_metrics.h"

namespace rateio::engine {
namespace {

using enum pool::RolloutProgress::Phase;

constexpr Duration kTick = std::chrono::milliseconds(50);
constexpr Duration kIdleTick = std::chrono::seconds(1);
constexpr size_t kMostCommandsWaiting = 64;
// Beyond it, those of models that have left the config are forgotten.
constexpr size_t kMostRecords = 10'000;

std::string describe_step(const pool::Rollout& rollout) {
  const uint32_t index = rollout.progress().step;
  const pool::RolloutStep step = rollout.terms().steps[index];
  return fmt::format("step {} of {}: it {} {:g}% of the traffic", index + 1,
                     rollout.terms().steps.size(), step.is_shadow ? "gets a copy of" : "answers",
                     100 * step.part);
}

}  // namespace

// Verdicts are reached and splits set in the engine's calls, so a rollback holds from the next
// request on. A thread does the rest: the disk, the logs, and telling the engine.
class Rollouts::State final : public Observer {
 public:
  struct Asked {
    std::string model;
    Command command{};
    std::string actor;
    Done done;
    Result<RolloutStatus> outcome;
  };

  State(Engine& engine, std::filesystem::path folder, RolloutRecords records)
      : engine_(engine),
        folder_(std::move(folder)),
        metrics_(engine.metrics().registry()),
        saved_(records),
        records_(std::move(records)) {
    engine.observe(*this);
    thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }

  std::vector<RolloutStatus> list() const {
    const std::scoped_lock lock(mutex_);
    std::vector<RolloutStatus> all;
    all.reserve(tracked_.size());
    for (const auto& [name, own] : tracked_) {
      all.push_back(own.is_unsaved ? own.shown : own.status(now()));
    }
    return all;
  }

  void ask(Asked asked) {
    std::unique_lock lock(mutex_);
    if (asked_.size() < kMostCommandsWaiting) {
      asked_.push_back(std::move(asked));
      wake();
      return;
    }
    lock.unlock();
    asked.done(fail(Code::kOverloaded, "the limit of {} commands are waiting for the disk",
                    kMostCommandsWaiting));
  }

  void on_catalog(const std::shared_ptr<const Catalog>& catalog) override;
  void on_ending(const Ending& ending) override;
  void on_call(const Ending& ending) override { on_ending(ending); }
  void on_tokens(const Job& job, DeviceId device, const telemetry::TokenCount& count) override;

 private:
  using Tracked = std::map<std::string, TrackedRollout, std::less<>>;

  // All of these require `mutex_`.
  void find_those_under_way();
  void follow(const std::string& name, const std::vector<ModelId>& ids, Tracked& before);
  void track(const config::Model& canary, TrackedRollout::Entries entries, Tracked::node_type kept,
             const char* action);
  void note_neighbour(ModelId model, std::optional<DeviceId> device, bool has_missed, Time at);
  void advance(TrackedRollout& own, Time at);
  void announce(TrackedRollout& own, std::string actor, std::string action = {});
  Result<RolloutStatus> obey(const Asked& asked);
  void wake() {
    has_news_ = true;
    woken_.notify_one();
  }

  void work(const std::stop_token& stop);
  void settle(std::unique_lock<std::mutex>& lock);
  Result<> save(const RolloutRecords& records);
  void publish();

  Engine& engine_;
  const std::filesystem::path folder_;
  // The thread's own.
  telemetry::RolloutMetrics metrics_;
  std::vector<telemetry::RolloutMetrics::Rollout> published_;
  RolloutRecords saved_;
  bool cannot_save_ = false;

  // Spares requests the lock while no rollout is under way.
  std::atomic<bool> is_any_under_way_ = false;
  // Guards all below it. The engine calls with its own lock held, so never call it with this one.
  mutable std::mutex mutex_;
  std::shared_ptr<const Catalog> catalog_;
  RolloutRecords records_;
  Tracked tracked_;
  // Those that had not ended when the thread or a reload last looked.
  std::vector<TrackedRollout*> under_way_;
  std::vector<usage::AuditEvent> events_;
  std::vector<Asked> asked_;
  bool has_news_ = false;
  std::condition_variable_any woken_;

  std::jthread thread_;
};

void Rollouts::State::on_catalog(const std::shared_ptr<const Catalog>& catalog) {
  std::map<std::string, std::vector<ModelId>> live;
  for (uint32_t id = 0; id < catalog->config().models.size(); ++id) {
    const config::Model& model = catalog->model(ModelId{id});
    if (model.standing == config::Model::Standing::kLive) live[model.name].push_back(ModelId{id});
  }
  const std::scoped_lock lock(mutex_);
  catalog_ = catalog;
  Tracked before = std::exchange(tracked_, {});
  for (const auto& [name, ids] : live) follow(name, ids, before);
  for (const auto& [name, own] : before) {
    if (own.rollout.progress().has_ended()) continue;
    events_.push_back({"server",
                       "rollout.abandon",
                       name,
                       true,
                       {fmt::format("version {} is no longer its canary", own.key.canary)}});
    if (!tracked_.contains(name) && records_.contains(name)) records_[name].progress = {};
  }
  if (records_.size() > kMostRecords) {
    std::erase_if(records_, [&](const auto& record) { return !live.contains(record.first); });
  }
  find_those_under_way();
  wake();
}

void Rollouts::State::find_those_under_way() {
  under_way_.clear();
  for (auto& [name, own] : tracked_) {
    if (!own.rollout.progress().has_ended()) under_way_.push_back(&own);
  }
  is_any_under_way_ = !under_way_.empty();
}

void Rollouts::State::follow(const std::string& name, const std::vector<ModelId>& ids,
                             Tracked& before) {
  const config::Model* canary = nullptr;
  const config::Model* highest = &catalog_->model(ids.front());
  TrackedRollout::Entries entries;
  for (const ModelId id : ids) {
    const config::Model& model = catalog_->model(id);
    if (model.version > highest->version) highest = &model;
    if (model.replaces) canary = &model;
    (model.replaces ? entries.canary : entries.stable).push_back(id);
  }
  // What cannot be served says nothing of which version should be.
  if (canary == nullptr && highest->problem) return;

  const int64_t stable = canary != nullptr ? *canary->replaces : highest->version;
  const auto old = records_.find(name);
  const bool goes_on = old != records_.end() && canary != nullptr && old->second.stable == stable &&
                       old->second.canary == canary->version &&
                       old->second.path == printable(to_string(canary->source));
  if (old != records_.end() && !goes_on && old->second.winner() != stable) {
    events_.push_back({"server",
                       "rollout.override",
                       name,
                       true,
                       {fmt::format("the config makes version {} the stable one, in place of {}",
                                    stable, old->second.winner())}});
    old->second = {stable, old->second.canary};
  }
  if (canary == nullptr) {
    if (highest->canary) records_.try_emplace(name, RolloutRecord{.stable = stable});
    return;
  }
  if (!goes_on) records_[name] = {stable, canary->version, printable(to_string(canary->source))};
  track(*canary, std::move(entries), goes_on ? before.extract(name) : Tracked::node_type(),
        goes_on ? "rollout.resume" : "rollout.start");
}

void Rollouts::State::track(const config::Model& canary, TrackedRollout::Entries entries,
                            Tracked::node_type kept, const char* action) {
  // What was measured of other files, or under other terms, no longer counts.
  if (kept && kept.mapped().entries == entries &&
      kept.mapped().rollout.terms() == canary.canary->terms) {
    tracked_.insert(std::move(kept));
  } else {
    const RolloutRecord& record = records_.at(canary.name);
    TrackedRollout made{canary.name,
                        record,
                        std::move(entries),
                        {canary.canary->terms, record.progress, std::random_device{}()}};
    made.shown = made.status(now());
    if (!record.progress.has_ended()) announce(made, "server", action);
    tracked_.emplace(canary.name, std::move(made));
  }
  TrackedRollout& own = tracked_.at(canary.name);
  own.applied.reset();
  if (own.vet(*catalog_, now())) announce(own, "server");
  advance(own, now());
}

void Rollouts::State::on_ending(const Ending& ending) {
  if (!is_any_under_way_) return;
  const std::scoped_lock lock(mutex_);
  const Time at = ending.arrived + ending.request.latency;
  if (const std::optional<bool> has_missed = miss_of(ending)) {
    note_neighbour(ending.model, ending.device, *has_missed, at);
  }
  const config::Model& model = catalog_->model(ending.model);
  const auto own = tracked_.find(model.name);
  if (own == tracked_.end() || model.standing != config::Model::Standing::kLive) return;
  if (const auto sample = sample_of(ending, model.replaces.has_value(), engine_.devices())) {
    own->second.rollout.note(*sample);
    advance(own->second, at);
  }
}

void Rollouts::State::on_tokens(const Job& job, DeviceId device,
                                const telemetry::TokenCount& count) {
  if (!is_any_under_way_ || job.is_shadow || !count.gap || !count.next_token_slo) return;
  const std::scoped_lock lock(mutex_);
  note_neighbour(job.step.model, device, *count.gap > *count.next_token_slo, now());
}

void Rollouts::State::note_neighbour(ModelId model, std::optional<DeviceId> device, bool has_missed,
                                     Time at) {
  const std::vector<std::vector<DeviceId>>& permitted = catalog_->edition().permits.models;
  // One that never ran was kept from all of its devices.
  const std::span<const DeviceId> places =
      device ? std::span<const DeviceId>(&*device, 1) : permitted[index_of(model)];
  for (TrackedRollout* own : under_way_) {
    const auto is_there = [&](ModelId id) {
      return std::ranges::find_first_of(places, permitted[index_of(id)]) != places.end();
    };
    if (own->name == catalog_->model(model).name ||
        std::ranges::none_of(own->entries.canary, is_there)) {
      continue;
    }
    own->rollout.note_neighbour(static_cast<uint32_t>(model), has_missed, at);
    advance(*own, at);
  }
}

void Rollouts::State::advance(TrackedRollout& own, Time at) {
  if (own.rollout.advance(at)) announce(own, "server");
  const Split split = own.split();
  if (own.applied && own.applied->canary == split.canary && own.applied->shadow == split.shadow &&
      own.applied->winner == split.winner) {
    return;
  }
  own.applied = split;
  catalog_->set_split(own.name, split);
}

void Rollouts::State::announce(TrackedRollout& own, std::string actor, std::string action) {
  // In the order of the phases.
  constexpr auto kActions =
      std::to_array({"rollout.step", "rollout.wait", "rollout.promote", "rollout.rollback"});
  const pool::RolloutProgress& progress = own.rollout.progress();
  if (action.empty()) action = kActions[index_of(progress.phase)];
  events_.push_back(
      {std::move(actor),
       std::move(action),
       own.name,
       true,
       {fmt::format("version {} against {}", own.key.canary, own.key.stable),
        progress.phase == kTrying ? describe_step(own.rollout) : own.rollout.reason(now())}});
  records_[own.name] = own.record();
  own.is_unsaved = true;
  wake();
}

Result<RolloutStatus> Rollouts::State::obey(const Asked& asked) {
  const auto found = tracked_.find(asked.model);
  if (found == tracked_.end()) {
    return fail(Code::kNotFound, "no model named {} has a canary", quote(asked.model));
  }
  TrackedRollout& own = found->second;
  constexpr auto kActions =
      std::to_array({"rollout.promote", "rollout.rollback", "rollout.restart"});
  const char* action = kActions[index_of(asked.command)];
  if (const Result<> obeyed = own.obey(asked.command, *catalog_); !obeyed) {
    events_.push_back({asked.actor, action, own.name, false, {obeyed.error().message}});
    return std::unexpected(obeyed.error());
  }
  announce(own, asked.actor, action);
  if (own.vet(*catalog_, now())) announce(own, "server");
  advance(own, now());
  return own.status(now());
}

void Rollouts::State::work(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "rollouts");
  std::unique_lock lock(mutex_);
  for (bool is_last = false; !is_last;) {
    woken_.wait_for(lock, stop, under_way_.empty() ? kIdleTick : kTick, [&] { return has_news_; });
    is_last = stop.stop_requested();
    for (TrackedRollout* own : under_way_) {
      if (!is_last && own->vet(*catalog_, now())) announce(*own, "server");
      advance(*own, now());
    }
    if (has_news_ || cannot_save_) settle(lock);
    publish();
  }
}

void Rollouts::State::settle(std::unique_lock<std::mutex>& lock) {
  std::vector<Asked> asked = std::exchange(asked_, {});
  for (Asked& each : asked) each.outcome = obey(each);
  find_those_under_way();
  has_news_ = false;
  const std::vector<usage::AuditEvent> events = std::exchange(events_, {});
  const RolloutRecords records = records_;
  lock.unlock();

  const Result<> saved = save(records);
  if (!events.empty()) engine_.follow_splits();
  for (const usage::AuditEvent& event : events) {
    const bool is_bad = event.action == "rollout.rollback" || event.action == "rollout.override";
    const std::string line =
        fmt::format("{}{} of model {}: {}", event.succeeded ? "" : "refused ", event.action,
                    quote(event.object), fmt::join(event.details, "; "));
    log::write(is_bad ? log::Level::kWarning : log::Level::kInfo, "{}",
               fmt::make_format_args(line));
    engine_.audit().record(event);
  }

  lock.lock();
  for (auto& [name, own] : tracked_) {
    const auto written = records.find(name);
    if (written != records.end() && written->second == records_.at(name)) own.is_unsaved = false;
  }
  publish();
  lock.unlock();
  for (Asked& each : asked) {
    if (each.outcome && !saved) {
      each.outcome = fail(Code::kInternal, "it is done, but a restart would undo it: {}",
                          saved.error().message);
    }
    each.done(std::move(each.outcome));
  }
  lock.lock();
}

Result<> Rollouts::State::save(const RolloutRecords& records) {
  if (folder_.empty() || (records == saved_ && !cannot_save_)) return {};
  const Result<> written = write_rollouts(folder_, records);
  if (written) {
    saved_ = records;
    if (cannot_save_) log::info("the rollouts are saved again");
  } else if (!cannot_save_) {
    log::error("{}; rollouts go on, but a restart would undo their latest steps",
               written.error().message);
  }
  cannot_save_ = !written;
  return written;
}

void Rollouts::State::publish() {
  std::vector<telemetry::RolloutMetrics::Rollout> all;
  for (auto& [name, own] : tracked_) {
    if (!own.is_unsaved) own.shown = own.status(now());
    const bool is_shadow = own.shown.state == "shadowing" ||
                           (own.shown.state == "waiting" && own.rollout.step().is_shadow);
    all.push_back(
        {name, own.key.stable, own.key.canary, own.shown.state, is_shadow ? 0 : own.shown.part});
  }
  if (all != published_) metrics_.update(all);
  published_ = std::move(all);
}

Rollouts::Rollouts() = default;
Rollouts::~Rollouts() = default;

Result<std::unique_ptr<Rollouts>> Rollouts::open(Engine& engine,
                                                 const std::filesystem::path& records) {
  RolloutRecords known = RATEIO_TRY(read_rollouts(records));
  std::unique_ptr<Rollouts> made(new Rollouts);
  made->state_ = std::make_unique<State>(engine, records, std::move(known));
  return made;
}

std::vector<RolloutStatus> Rollouts::list() const { return state_->list(); }

void Rollouts::command(std::string model, Command command, std::string actor, Done done) {
  state_->ask({std::move(model), command, std::move(actor), std::move(done)});
}

}  // namespace rateio::engine
