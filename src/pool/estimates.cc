// What the pool expects: of a step's cost, of the load on its devices, and of when it could finish.
#include "pool/pool.h"

namespace rateio::pool {

void Pool::price(Waiting& waiting) const {
  // Quicker devices take more of the steps, so this is a harmonic mean.
  double lanes = 0;
  double per_second = 0;
  for (const Copy& copy : devices_.copies_for(waiting)) {
    const Duration cost = batched_cost(waiting.step, copy, waiting.slo());
    if (cost == Duration::zero()) continue;
    const auto own_lanes = static_cast<double>(devices_.lanes(copy.device).size());
    lanes += own_lanes;
    per_second += own_lanes / to_seconds(cost);
  }
  waiting.cost = lanes > 0 ? scaled(std::chrono::seconds(1), lanes / per_second) : Duration::zero();
  waiting.lanes = static_cast<uint32_t>(std::max(1.0, lanes));
  waiting.alone = quickest_run(waiting);
}

void Pool::add_demand(const Waiting& waiting) {
  size_t lanes = 0;
  for (const Copy& copy : devices_.copies_for(waiting)) lanes += devices_.lanes(copy.device).size();
  for (const Copy& copy : devices_.copies_for(waiting)) {
    const double part =
        static_cast<double>(devices_.lanes(copy.device).size()) / static_cast<double>(lanes);
    Shares& shares = queue(waiting.work_class).shares(copy.device);
    shares.offer(waiting.tenant, scaled(waiting.cost, part), now_);
    shares.share_out(lanes_left_to(waiting.work_class, copy.device), now_);
  }
}

// By the higher classes.
double Pool::lanes_left_to(Class work_class, DeviceId device) const {
  const auto lanes = static_cast<double>(devices_.lanes(device).size());
  double left = lanes;
  for (const Class higher : std::span(kClasses).first(index_of(work_class))) {
    left -= queue(higher).shares(device).demand(now_);
  }
  return std::max(left, lanes * settings_.floor[index_of(work_class)]);
}

Pool::Load Pool::load_on(const Waiting& waiting) const {
  Load load;
  for (const Copy& copy : devices_.copies_for(waiting)) {
    const Shares& shares = queue(waiting.work_class).shares(copy.device);
    const auto lanes = static_cast<double>(devices_.lanes(copy.device).size());
    const double left = lanes_left_to(waiting.work_class, copy.device);
    load.lanes += lanes;
    load.higher += lanes - left;
    load.same += shares.demand(now_);
    load.own += shares.demand(waiting.tenant, now_);
    load.entitled += shares.entitled(waiting.tenant, left);
    load.urgent_work = std::max(load.urgent_work, shares.urgent_work());
  }
  return load;
}

// Whether the step's tenant asks for less than its share gives it. Demand takes a moment to show a
// flood, so a line that fills most of the SLO counts against it too.
bool Pool::is_within_share(const Waiting& waiting) const {
  Load load;
  for (const Copy& copy : devices_.copies_for(waiting)) {
    const Shares& shares = queue(waiting.work_class).shares(copy.device);
    if (shares.is_ahead(waiting.tenant, now_)) return false;
    load.lanes += static_cast<double>(devices_.lanes(copy.device).size());
    load.own += shares.demand(waiting.tenant, now_);
    load.entitled +=
        shares.entitled(waiting.tenant, lanes_left_to(waiting.work_class, copy.device));
  }
  const std::optional<Duration> slo = waiting.slo();
  if (load.own >= load.entitled || !slo) return load.own < load.entitled;
  const Backlog& own = backlog(waiting);
  return own.urgent_work() + own.totals(waiting.step.model).background_work <=
         load.modest_backlog(*slo);
}

Duration Pool::quickest_run(const Waiting& waiting) const {
  Duration quickest = kLongestDuration;
  for (const Copy& copy : devices_.copies_for(waiting)) {
    quickest = std::min(quickest, copy.typical(waiting.step));
  }
  return quickest;
}

// When it could be done if it went ahead of all others of its class.
Time Pool::soonest_finish(const Waiting& waiting, const Copy& copy) const {
  const Duration takes = copy.typical(waiting.step);
  Duration wait = devices_.busy_for(copy.device, waiting.work_class, now_);
  if (wait == Duration::zero() || waiting.work_class != Class::kOnline) return now_ + wait + takes;
  const bool is_worth_overtaking = devices_.shortest_outlook(copy.device) >= too_long_for(takes);
  for (const Lane& lane : devices_.lanes(copy.device)) {
    if (is_worth_overtaking && may_overtake(waiting, copy, lane)) return now_ + takes;
    // It need not wait for a run that is paused under a quick one: it can overtake that next.
    if (lane.online_runs() > 1 && !lane.last_online()->is_long && takes <= kLongStep) {
      wait = std::min(wait, lane.last_online()->remaining());
    }
  }
  return now_ + wait + takes;
}

Time Pool::soonest_finish(const Waiting& waiting) const {
  Time soonest = kNever;
  for (const Copy& copy : devices_.copies_for(waiting)) {
    soonest = std::min(soonest, soonest_finish(waiting, copy));
  }
  return soonest;
}

// How long the steps will take that stand before another like this one.
Duration Pool::backlog_time(const Waiting& waiting) const {
  const Load load = load_on(waiting);
  const Duration own = backlog(waiting).totals(waiting.step.model).background_work;
  return scaled(load.urgent_work + own, 1 / std::max(1.0, load.lanes));
}

}  // namespace rateio::pool
