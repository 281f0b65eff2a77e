#include "telemetry/rollout_metrics.h"

#include <map>
#include <utility>

#include "telemetry/families.h"

namespace rateio::telemetry {

struct RolloutMetrics::State {
  FamilyMaker make;
  Family<Gauge>& states =
      make.gauge("rateio_rollout_state", "1 for the state that a canary's rollout is in");
  Family<Gauge>& parts = make.gauge("rateio_rollout_traffic_ratio",
                                    "The part of a model's requests that a version answers");
  std::map<Gauge*, Family<Gauge>*> shown;
};

RolloutMetrics::RolloutMetrics(prometheus::Registry& registry)
    : state_(std::make_unique<State>(FamilyMaker{registry})) {}

RolloutMetrics::~RolloutMetrics() = default;

void RolloutMetrics::update(std::span<const Rollout> rollouts) {
  auto stale = std::exchange(state_->shown, {});
  const auto set = [&](Family<Gauge>& family, const Labels& labels, double value) {
    Gauge& gauge = family.Add(labels, value);
    gauge.Set(value);
    state_->shown[&gauge] = &family;
    stale.erase(&gauge);
  };
  for (const Rollout& rollout : rollouts) {
    const Labels canary = labels_of({rollout.model, rollout.canary});
    for (const char* state : {"shadowing", "running", "waiting", "promoted", "rolled_back"}) {
      set(state_->states, with(canary, "state", state), rollout.state == state ? 1 : 0);
    }
    set(state_->parts, canary, rollout.part);
    set(state_->parts, labels_of({rollout.model, rollout.stable}), 1 - rollout.part);
  }
  for (const auto& [gauge, family] : stale) family->Remove(gauge);
}

}  // namespace rateio::telemetry
