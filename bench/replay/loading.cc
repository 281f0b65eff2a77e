#include "replay/loading.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "pool/pool.h"

namespace rateio::bench {
namespace {

constexpr Duration kRunTime = std::chrono::microseconds(100);

// Stands where the engine does: it brings the pool its events, and carries out its actions.
class Device {
 public:
  explicit Device(const ModelTrace& trace) : trace_(trace) {
    pool::Configured settings{.devices = {{.budget = trace.budget}}};
    settings.models.resize(trace.models.size(), {.load = pool::ModelSettings::Load::kOnDemand});
    pool_.handle(settings, now_);
    for (uint64_t index = 0; index < trace.requests.size(); ++index) {
      const auto [at, model] = trace.requests[index];
      coming_.emplace(
          at, pool::Arrived{.request = RequestId{index}, .step = {ModelId{model}}, .at = at});
    }
  }

  Duration play() {
    while (answered_ < trace_.requests.size()) {
      now_ = std::min(coming_.empty() ? kNever : coming_.begin()->first, pool_.next_wake());
      RATEIO_CHECK(now_ != kNever);
      while (!coming_.empty() && coming_.begin()->first == now_) {
        pool_.handle(std::move(coming_.extract(coming_.begin()).mapped()), now_);
      }
      for (const pool::Action& action : pool_.decide(now_)) {
        std::visit([&](const auto& alternative) { this->apply(alternative); }, action);
      }
    }
    return loading_;
  }

 private:
  pool::Footprint footprint_of(ModelId model) const {
    const auto [size, load_time] = trace_.models[index_of(model)];
    return {.weights = size, .load_peak = size, .reload_time = load_time, .is_measured = true};
  }

  void apply(const pool::InspectModel& inspect) {
    coming_.emplace(now_, pool::Inspected{inspect.model, {footprint_of(inspect.model)}});
  }

  void apply(const pool::LoadModel& load) {
    const pool::Footprint footprint = footprint_of(load.model);
    loading_ += footprint.reload_time;
    held_ = held_ + footprint.weights;
    RATEIO_CHECK(held_ <= trace_.budget);
    coming_.emplace(
        now_ + footprint.reload_time,
        pool::Loaded{.model = load.model, .device = load.device, .footprint = footprint});
  }

  void apply(const pool::UnloadModel& unload) {
    held_ = held_ - trace_.models[index_of(unload.weights)].size;
    coming_.emplace(now_, pool::Unloaded{unload.weights, unload.device});
  }

  void apply(const pool::StartRun& start) {
    pool::RunFinished run{.run = start.run, .device_time = kRunTime};
    run.results.resize(start.steps.size());
    coming_.emplace(now_ + kRunTime, std::move(run));
  }

  // A refusal would save a load.
  void apply(const pool::Answer& answer) {
    RATEIO_CHECK(answer.outcome == pool::Outcome::kDone);
    ++answered_;
  }

  void apply(const auto& /*action*/) {}

  const ModelTrace& trace_;
  pool::Pool pool_;
  Time now_;
  std::multimap<Time, pool::Event> coming_;
  size_t answered_ = 0;
  Bytes held_;
  Duration loading_{};
};

}  // namespace

Duration loading_through_pool(const ModelTrace& trace) { return Device(trace).play(); }

Duration loading_with_lru(const ModelTrace& trace) {
  // The least recent first.
  std::vector<uint32_t> resident;
  Bytes held;
  Duration loading{};
  for (const auto& [at, model] : trace.requests) {
    if (std::erase(resident, model) == 0) {
      held = held + trace.models[model].size;
      loading += trace.models[model].load_time;
    }
    resident.push_back(model);
    for (; held > trace.budget; resident.erase(resident.begin())) {
      held = held - trace.models[resident.front()].size;
    }
  }
  return loading;
}

}  // namespace rateio::bench
