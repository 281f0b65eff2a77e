#include "plan/simulate/fill.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "plan/simulate/fairness.h"

namespace rateio::plan::simulate {
namespace {

// In parts of the cluster's cards. Beyond this much the curve has no more points.
constexpr double kSampleStep = 0.01;
constexpr size_t kMostSamples = 1001;

Spot spot_of(const cluster::Fleet& fleet, const cluster::Placement& placement) {
  Spot spot{fleet.spec(placement.node).name};
  for (const cluster::Seat seat : placement.seats) {
    spot.cards += fmt::format("{}{}", spot.cards.empty() ? "" : "|", seat.card);
  }
  return spot;
}

class Filling {
 public:
  Filling(const Scenario& scenario, cluster::Scheduler& scheduler)
      : scenario_(scenario),
        scheduler_(scheduler),
        fleet_(scheduler.ledger().held()),
        demands_(demands_of(scenario, fleet_)),
        stranding_(scenario, fleet_) {
    outcome_.tenants.resize(scenario.tenants.size());
    outcome_.spots.resize(scenario.pods.size());
    outcome_.curve.emplace_back();
  }

  Result<> offer(const Job& job) {
    const Time before = now();
    for (const uint32_t pod : job.pods) RATEIO_TRY(scheduler_.submit(scenario_.pods[pod], Time()));
    const std::vector<cluster::Action> actions = scheduler_.decide(Time());
    outcome_.decisions.add(now() - before);

    for (const uint32_t pod : job.pods) count_arrival(scenario_.pods[pod]);
    for (const cluster::Action& action : actions) count_start(std::get<cluster::Start>(action));
    if (actions.empty()) {
      const cluster::Pod& first = scenario_.pods[job.pods.front()];
      outcome_.note(first, job.pods.size(), scheduler_.why(first.id, Time()));
      for (const uint32_t pod : job.pods) scheduler_.end(cluster::PodId{pod});
    }
    if (!outcome_.allocated_at_capacity && arrived_ >= fleet_.capacity()) {
      outcome_.allocated_at_capacity = stranding_.of(fleet_).allocated;
    }
    const double part = arrived_.cards() / fleet_.capacity().cards();
    auto& curve = outcome_.curve;
    while (curve.size() < kMostSamples && part >= static_cast<double>(curve.size()) * kSampleStep) {
      const Room room = stranding_.of(fleet_);
      curve.push_back(
          {static_cast<double>(curve.size()) * kSampleStep, room.allocated, room.stranded()});
    }
    return {};
  }

  void plan_moves(cluster::Goal goal) {
    const std::optional<cluster::Defragmentation> plan = scheduler_.defragment(goal, Time());
    if (!plan) return;
    std::string frees = fleet_.spec(plan->node).name;
    if (plan->card) frees = fmt::format("card {} of {}", *plan->card, frees);
    for (const cluster::Move& move : plan->moves) {
      outcome_.moves.push_back({frees, scenario_.pods[index_of(move.pod)].name,
                                spot_of(fleet_, move.from), spot_of(fleet_, move.to)});
    }
  }

  Outcome finish() {
    outcome_.room = stranding_.of(fleet_);
    std::vector<double> asked;
    asked.reserve(outcome_.tenants.size());
    for (const Tally& tenant : outcome_.tenants) asked.push_back(tenant.asked);
    const std::vector<double> parts =
        entitlements(scheduler_.ledger().tenants(), asked, outcome_.all.allocated);
    for (size_t i = 0; i < parts.size(); ++i) outcome_.tenants[i].entitled = parts[i];
    return std::move(outcome_);
  }

 private:
  void count_arrival(const cluster::Pod& pod) {
    const cluster::Amount demand = demands_[index_of(pod.id)];
    arrived_ += demand;
    for (Tally* tally : outcome_.tallies_of(pod)) {
      ++tally->pods;
      tally->asked += demand.cards();
    }
    if (pod.ask.cards > 1) outcome_.multi_card_asked += demand.cards();
  }

  void count_start(const cluster::Start& start) {
    const cluster::Pod& pod = scenario_.pods[index_of(start.pod)];
    for (Tally* tally : outcome_.tallies_of(pod)) {
      ++tally->started;
      tally->allocated += start.placement.charge().cards();
    }
    if (pod.ask.cards > 1) outcome_.multi_card_allocated += demands_[index_of(pod.id)].cards();
    outcome_.spots[index_of(pod.id)] = spot_of(fleet_, start.placement);
    stranding_.changed(start.placement.node);
  }

  const Scenario& scenario_;
  cluster::Scheduler& scheduler_;
  const cluster::Fleet& fleet_;
  std::vector<cluster::Amount> demands_;
  Stranding stranding_;
  cluster::Amount arrived_;
  Outcome outcome_;
};

}  // namespace

Result<Outcome> fill(const Scenario& scenario, cluster::Scheduler& scheduler,
                     std::optional<cluster::Goal> goal, Progress& progress) {
  Filling filling(scenario, scheduler);
  for (const Job& job : scenario.jobs) {
    RATEIO_TRY(filling.offer(job));
    progress = static_cast<double>(job.pods.back()) / static_cast<double>(scenario.pods.size());
  }
  if (goal) filling.plan_moves(*goal);
  return filling.finish();
}

}  // namespace rateio::plan::simulate
