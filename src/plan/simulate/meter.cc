#include "plan/simulate/meter.h"

#include <algorithm>

#include "plan/simulate/fairness.h"

namespace rateio::plan::simulate {
namespace {

constexpr size_t kSlices = 200;

}  // namespace

Meter::Meter(const Scenario& scenario, const cluster::Ledger& ledger, Duration span,
             Outcome& outcome)
    : ledger_(ledger),
      span_(span),
      outcome_(outcome),
      stranding_(scenario, ledger.held()),
      tenants_(scenario.tenants.size()) {
  for (size_t i = 0; i < kSlices; ++i) {
    outcome_.curve.push_back({(static_cast<double>(i) + 0.5) * to_seconds(span) / kSlices});
  }
}

void Meter::add_waiting(const cluster::Pod& pod, cluster::Amount amount) {
  for (Level* level : {&all_, &tenants_[index_of(pod.tenant)], &classes_[index_of(pod.rank)]}) {
    level->waiting += amount;
  }
}

void Meter::add_running(const cluster::Pod& pod, cluster::Amount amount, cluster::NodeId node) {
  for (Level* level : {&all_, &tenants_[index_of(pod.tenant)], &classes_[index_of(pod.rank)]}) {
    level->running += amount;
  }
  stranding_.changed(node);
}

void Meter::advance(Duration time) {
  const Duration until = std::min(time, span_);
  if (until <= now_) return;
  const double part = to_seconds(until - now_) / to_seconds(span_);
  const auto add = [&](Tally& tally, const Level& level) {
    tally.asked += part * (level.waiting + level.running).cards();
    tally.allocated += part * level.running.cards();
  };
  add(outcome_.all, all_);
  for (size_t i = 0; i < kClassCount; ++i) add(outcome_.classes[i], classes_[i]);
  std::vector<double> asked;
  asked.reserve(tenants_.size());
  for (const Level& level : tenants_) asked.push_back((level.waiting + level.running).cards());
  const std::vector<double> parts = entitlements(ledger_.tenants(), asked, all_.running.cards());
  for (size_t i = 0; i < tenants_.size(); ++i) {
    add(outcome_.tenants[i], tenants_[i]);
    outcome_.tenants[i].entitled += part * parts[i];
  }
  const Room room = stranding_.of(ledger_.held());
  outcome_.room.allocated += part * room.allocated;
  outcome_.room.fragments += part * room.fragments;
  outcome_.room.host += part * room.host;
  add_to_curve(until, room);
  now_ = until;
}

void Meter::add_to_curve(Duration until, const Room& room) {
  const double from = kSlices * to_seconds(now_) / to_seconds(span_);
  const double to = kSlices * to_seconds(until) / to_seconds(span_);
  for (auto i = static_cast<size_t>(from); i < kSlices && static_cast<double>(i) < to; ++i) {
    const auto start = static_cast<double>(i);
    const double part = std::min(to, start + 1) - std::max(from, start);
    Sample& sample = outcome_.curve[i];
    sample.allocated += part * room.allocated;
    sample.waiting += part * all_.waiting.cards();
    sample.stranded += part * room.stranded();
  }
}

}  // namespace rateio::plan::simulate
