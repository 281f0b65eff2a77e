#include "engine/reload.h"

#include <algorithm>
#include <set>

#include "base/clock.h"
#include "base/text.h"
#include "engine/entries.h"
#include "engine/fit.h"
#include "engine/text/parts.h"

namespace rateio::engine {
namespace {

// Ample for a request that was routed by the last catalog to reach the engine.
constexpr Duration kTimeToSubmit = std::chrono::milliseconds(250);

class Awaited final : public ReplyStream {
 public:
  void write(Result<Reply> element) override {
    const std::scoped_lock lock(mutex_);
    outcome_ = element.transform([](const Reply&) {});
    written_.notify_all();
  }

  // Empty if it was stopped first.
  std::optional<Result<>> wait(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    written_.wait(lock, stop, [&] { return outcome_.has_value(); });
    return outcome_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any written_;
  std::optional<Result<>> outcome_;
};

Result<> try_loading(Engine& engine, TenantId tenant, ModelId model, const std::stop_token& stop) {
  if (is_sound_ensemble(engine.catalog()->model(model))) return {};
  const auto answer = std::make_shared<Awaited>();
  const RequestId request = engine.submit({.tenant = tenant,
                                           .step = {.model = model},
                                           .arrived = now(),
                                           .stream = answer,
                                           .complete = [](Job&) { return Result<>(); },
                                           .is_inquiry = true,
                                           .is_trial = true});
  engine.dispatch();
  if (std::optional<Result<>> outcome = answer->wait(stop)) return *std::move(outcome);
  engine.cancel(request);
  return fail(Code::kUnavailable, "the server is stopping");
}

// What is left to demand waits for it, unless it takes the place of a model that is in memory.
Result<> try_incoming(Engine& engine, const Succession& succession, const std::stop_token& stop) {
  const config::Config& next = succession.committed.config;
  std::set<std::string_view> in_memory;
  for (const Occupancy::Weights& weights : engine.occupancy().weights) {
    for (const ModelId id : weights.models) in_memory.insert(next.models[index_of(id)].name);
  }
  for (const ModelId id : succession.incoming) {
    const config::Model& model = next.models[index_of(id)];
    if (model.upstream || model.problem) continue;
    if (model.load == config::Model::Load::kOnDemand && !in_memory.contains(model.name)) continue;
    RATEIO_TRY(try_loading(engine, first_user(next, model), id, stop));
  }
  return {};
}

// Each was tried alone, and against no quota.
Result<> check_fit(Engine& engine, const Edition& fresh, std::span<const ModelId> ids) {
  const std::vector<pool::Footprint> known = engine.footprints();
  const std::shared_ptr<const Catalog> catalog = engine.catalog();
  std::vector<pool::Footprint> sizes;
  for (const ModelId id : ids) {
    sizes.push_back(catalog->failure(id) ? pool::Footprint{} : known[index_of(id)]);
  }
  const auto misfits = find_misfits(fresh.config, engine.devices(), fresh.permits, sizes);
  for (size_t place = 0; place < misfits.size(); ++place) {
    if (!misfits[place] || text::is_spare(fresh.config.models[place])) continue;
    return fail(Code::kInvalid, "{} could not be served: {}", describe(fresh.config.models[place]),
                *misfits[place]);
  }
  return {};
}

// Editing a promoted canary, or tidying it away, would quietly bring back the version that it beat.
Result<> check_winners_stay(const Catalog& catalog, const config::Config& fresh) {
  const std::vector<config::Model>& models = catalog.config().models;
  for (uint32_t id = 0; id < models.size(); ++id) {
    const config::Model& loser = models[id];
    if (loser.standing != config::Model::Standing::kLive || loser.replaces ||
        !catalog.is_dormant(ModelId{id})) {
      continue;
    }
    const config::Model& winner = *std::ranges::find_if(models, [&](const config::Model& each) {
      return each.name == loser.name && each.replaces && each.standing == loser.standing;
    });
    const auto versions =
        std::ranges::equal_range(fresh.models, loser.name, {}, &config::Model::name);
    if (versions.empty()) continue;
    const auto canary =
        std::ranges::find_if(versions, [](const auto& own) { return own.replaces.has_value(); });
    const bool has_canary = canary != versions.end();
    if (has_canary && canary->version == winner.version && canary->source == winner.source)
      continue;
    const auto served =
        std::ranges::find(versions, has_canary ? *canary->replaces : versions.back().version,
                          &config::Model::version);
    if (served == versions.end() || served->source != loser.source || served->stamp != loser.stamp)
      continue;
    return fail(
        Code::kInvalid,
        "version {0} of model {1} was promoted, and this would go back to version {2}; give "
        "the model that version's path and \"version: {0}\", or first roll it back",
        winner.version, quote(winner.name), loser.version);
  }
  return {};
}

// A newcomer is pinned only once no request waits for a retired model, which may need its room.
void commit(Engine& engine, Succession& succession, const std::stop_token& stop) {
  const auto is_pinned = [&](ModelId id) {
    return succession.committed.config.models[index_of(id)].load == config::Model::Load::kPinned;
  };
  if (std::ranges::any_of(succession.incoming, is_pinned)) {
    Edition loose = succession.committed;
    for (const ModelId id : succession.incoming)
      loose.config.models[index_of(id)].may_give_way = true;
    const Time deadline = now() + loose.config.load_timeout;
    engine.install(std::move(loose));
    do {
      std::this_thread::sleep_for(kTimeToSubmit);
    } while (engine.has_retired_work() && now() < deadline && !stop.stop_requested());
  }
  engine.install(std::move(succession.committed));
}

}  // namespace

Result<std::vector<std::string>> reload(Engine& engine, const Edition& fresh,
                                        const std::stop_token& stop,
                                        const std::set<std::string>& bystanders) {
  RATEIO_TRY(check_winners_stay(*engine.catalog(), fresh.config));
  Succession succession = RATEIO_TRY(succeed(engine.catalog()->edition(), fresh, engine.devices()));
  for (const ModelId id : succession.incoming) {
    const config::Model& model = succession.committed.config.models[index_of(id)];
    if (!model.problem || text::is_spare(model) || bystanders.contains(model.name)) continue;
    return fail(Code::kInvalid, "{} cannot be served: {}", describe(model), *model.problem);
  }
  if (!succession.incoming.empty()) {
    engine.install(std::move(succession.staged), &succession.committed);
  }
  const Result<> tried = try_incoming(engine, succession, stop).and_then([&] {
    return check_fit(engine, fresh, succession.ids);
  });
  if (tried) {
    commit(engine, succession, stop);
    return std::move(succession.changes);
  }
  if (!succession.incoming.empty()) engine.install(std::move(succession.abandoned));
  return std::unexpected(
      Error{stop.stop_requested() ? Code::kUnavailable : Code::kInvalid, tried.error().message});
}

Result<> load_now(Engine& engine, const std::set<std::string>& names, const std::stop_token& stop) {
  const std::shared_ptr<const Catalog> catalog = engine.catalog();
  std::vector<ModelId> ensembles;
  for (uint32_t id = 0; id < catalog->config().models.size(); ++id) {
    const config::Model& model = catalog->model(ModelId{id});
    if (!names.contains(model.name) || model.upstream || catalog->is_dormant(ModelId{id})) continue;
    RATEIO_TRY(try_loading(engine, first_user(catalog->config(), model), ModelId{id}, stop));
    if (model.ensemble) ensembles.push_back(ModelId{id});
  }
  // Only now is it known whether their steps fit together.
  for (const ModelId id : ensembles) RATEIO_TRY(catalog->check_ready(id));
  return {};
}

}  // namespace rateio::engine
