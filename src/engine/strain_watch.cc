#include "engine/strain_watch.h"

#include <pthread.h>

#include <algorithm>

#include "base/clock.h"
#include "engine/engine.h"
#include "pool/scaling.h"
#include "telemetry/replica_metrics.h"

namespace rateio::engine {

class StrainWatch::State final : public Observer {
 public:
  State(Engine& engine, const std::string& pool)
      : engine_(engine), metrics_(engine.metrics().registry(), pool) {
    current_.devices.resize(engine.devices().size());
    engine.observe(*this);
    thread_ = std::jthread([this](const std::stop_token& stop) {
      pthread_setname_np(pthread_self(), "scaling");
      std::mutex mutex;
      std::unique_lock lock(mutex);
      for (Time last = now(); !stop.stop_requested();) {
        std::condition_variable_any().wait_for(lock, stop, kTick, [] { return false; });
        const Time time = now();
        if (!stop.stop_requested()) publish(time - std::exchange(last, time));
      }
    });
  }

  void on_catalog(const std::shared_ptr<const Catalog>& catalog) override {
    const std::scoped_lock lock(mutex_);
    catalog_ = catalog;
    models_.resize(catalog->config().models.size());
  }

  // The run's charges follow at once.
  void on_run(const RunEnding& ending) override {
    const pool::StartRun& run = ending.run;
    const std::scoped_lock lock(mutex_);
    double& fill = models_[index_of(run.model)].fill;
    fill = 1;
    if (!run.departures) return;
    uint64_t tokens = 0;
    for (const pool::StartRun::Member& member : run.steps) tokens += member.tokens;
    fill = pool::fill_of_feeds(tokens, catalog_->model(run.model).max_batch.value_or(kUsualSeats));
  }

  void on_charge(const pool::Charge& charge) override {
    const std::scoped_lock lock(mutex_);
    Model& model = models_[index_of(charge.model)];
    const double seconds = to_seconds(charge.device_time);
    model.seconds += seconds;
    if (charge.work_class != Class::kOnline) return;
    model.online_seconds += seconds;
    const size_t lanes = engine_.devices()[index_of(charge.device)].lanes.size();
    current_.devices[index_of(charge.device)].busy_seconds +=
        seconds * models_[index_of(charge.ran)].fill / static_cast<double>(lanes);
  }

  void on_ending(const Ending& ending) override {
    if (ending.job == nullptr || ending.job->is_shadow || ending.served_as != Class::kOnline)
      return;
    using telemetry::Outcome;
    const Outcome outcome = ending.request.outcome;
    const bool is_answered = outcome == Outcome::kOk;
    if (!is_answered && outcome != Outcome::kShed && outcome != Outcome::kQueueFull &&
        outcome != Outcome::kTimeout) {
      return;
    }
    const std::scoped_lock lock(mutex_);
    ++(is_answered ? current_.answered : current_.turned_away);
    if (is_answered) note_load(ending);
    const std::optional<Duration> slo = catalog_->model(ending.model).slo;
    if (!slo) return;
    ++current_.with_slo;
    const Duration waited =
        ending.first_run.value_or(ending.arrived) - ending.arrived - ending.load;
    current_.slos_spent += is_answered ? pool::slo_spent(waited, *slo) : 1;
  }

 private:
  static constexpr Duration kTick = std::chrono::seconds(1);
  static constexpr uint32_t kUsualSeats = 32;

  struct Model {
    // Of its latest run.
    double fill = 1;
    // Device time since the last tick.
    double seconds = 0;
    double online_seconds = 0;
    // Of its device time, when it last had any.
    double online_part = 0;
    Time first_answered = kNever;
  };

  // A model's first load is no sign of pressure: a new replica would need one too.
  void note_load(const Ending& ending) {
    Time& first = models_[index_of(ending.model)].first_answered;
    first = std::min(first, ending.arrived + ending.request.latency);
    const Time loaded = ending.arrived + ending.load;
    if (ending.arrived < first || ending.load <= Duration::zero() || loaded <= reloaded_until_) {
      return;
    }
    current_.reloading += loaded - std::max(ending.arrived, reloaded_until_);
    reloaded_until_ = loaded;
  }

  pool::Strain take(Duration span) {
    // Before the lock, which the engine takes under its own.
    const Occupancy occupancy = engine_.occupancy();
    const std::scoped_lock lock(mutex_);
    for (Model& model : models_) {
      if (model.seconds > 0) model.online_part = model.online_seconds / model.seconds;
      model.seconds = model.online_seconds = 0;
    }
    pool::Strain strain = std::exchange(current_, {});
    current_.devices.resize(strain.devices.size());
    strain.span = span;
    for (const telemetry::CacheUse& cache : occupancy.caches) {
      uint64_t cells = 0;
      for (const auto& [tenant, held] : cache.by_tenant) cells += held.cells;
      const double part =
          static_cast<double>(cells) / static_cast<double>(std::max<uint64_t>(cache.cells, 1));
      double& fullest = strain.devices[index_of(cache.device)].cache_seconds;
      fullest =
          std::max(fullest, part * models_[index_of(cache.model)].online_part * to_seconds(span));
    }
    return strain;
  }

  void publish(Duration span) {
    recent_.push_back(take(span));
    if (std::cmp_greater(recent_.size(), pool::kScalingWindow / kTick)) {
      recent_.erase(recent_.begin());
    }
    metrics_.set_load(pool::scaling_load(recent_));
    for (const device::Device& device : engine_.devices()) {
      metrics_.add_lane_seconds(to_seconds(span) * static_cast<double>(device.lanes.size()));
    }
  }

  Engine& engine_;
  // The thread's own.
  telemetry::ReplicaMetrics metrics_;
  std::vector<pool::Strain> recent_;

  // Guards the members down to the thread.
  std::mutex mutex_;
  std::shared_ptr<const Catalog> catalog_;
  std::vector<Model> models_;
  pool::Strain current_;
  Time reloaded_until_;
  std::jthread thread_;
};

StrainWatch::StrainWatch(Engine& engine, const std::string& pool)
    : state_(std::make_unique<State>(engine, pool)) {}

StrainWatch::~StrainWatch() = default;

}  // namespace rateio::engine
