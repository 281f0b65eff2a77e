// The pool's rules for a model that limits its own queue and its own cores.
#include "pool/pool.h"

namespace rateio::pool {

bool Pool::is_level_full(const Waiting& newcomer, size_t queued) const {
  if (newcomer.most_of_its_level == 0 || queued < newcomer.most_of_its_level) return false;
  const Backlog::Line& line = backlog(newcomer).line();
  size_t count = cold_.count_like(newcomer);
  for (const bool background : {false, true}) {
    for (auto entry = line.lower_bound({background, newcomer.rank.priority, Time::min()});
         entry != line.end() && entry->first.background == background &&
         entry->first.priority == newcomer.rank.priority && count < newcomer.most_of_its_level;
         ++entry) {
      if (entry->second.step.model == newcomer.step.model) ++count;
    }
  }
  return count >= newcomer.most_of_its_level;
}

void Pool::end_long_waits() {
  while (!start_limits_.empty() && start_limits_.begin()->first <= now_) {
    const RequestId id = start_limits_.extract(start_limits_.begin()).value().second;
    const Request& request = requests_.at(id);
    const Waiting* waiting = backlog(request.terms).find(id);
    // The limit was chosen for a model that is always loaded.
    if (waiting == nullptr || request.run || request.delays.loading > Duration::zero()) continue;
    if (!waiting->goes_behind) {
      answer(id, Outcome::kTimedOut);
      continue;
    }
    Queue& own = queue(waiting->work_class);
    Waiting delayed = own.remove(*waiting, now_);
    if (delayed.rank.priority < UINT8_MAX) ++delayed.rank.priority;
    delayed.start_by = kNever;
    own.add(delayed, now_);
  }
}

// Runs of lower classes do not count, or a paused one could hold online work up.
uint32_t Pool::count_lanes_held(const Waiting& waiting, DeviceId device) const {
  const auto counts = [&](const Lane::Occupant& timing) {
    return timing.work_class <= waiting.work_class &&
           runs_.at(timing.run).steps.front().step.model == waiting.step.model;
  };
  return std::ranges::count_if(devices_.lanes(device), [&](const Lane& lane) {
    return std::ranges::any_of(lane.occupants(), counts);
  });
}

bool Pool::has_all_its_cores(const Waiting& waiting, DeviceId device) const {
  const std::optional<uint32_t> most = settings(waiting.step.model).most_cores;
  return most && !devices_.is_card(device) && count_lanes_held(waiting, device) >= *most;
}

uint32_t Pool::most_lanes_for(const Waiting& waiting, const Copy& copy) const {
  const auto lanes = static_cast<uint32_t>(devices_.lanes(copy.device).size());
  return std::min({lanes, copy.instances.value_or(lanes),
                   settings(waiting.step.model).most_cores.value_or(lanes)});
}

uint32_t Pool::open_lanes_for(const Waiting& waiting, const Copy& copy) const {
  const uint32_t open = devices_.count_open_lanes(copy.device, waiting.work_class);
  const uint32_t most = most_lanes_for(waiting, copy);
  if (most == devices_.lanes(copy.device).size()) return open;
  return std::min(open, most - std::min(most, count_lanes_held(waiting, copy.device)));
}

std::optional<uint32_t> Pool::lanes_if_overrun(const Waiting& waiting) const {
  uint32_t most = 0;
  size_t all = 0;
  for (const Copy& copy : devices_.copies_for(waiting)) {
    most += most_lanes_for(waiting, copy);
    all += devices_.lanes(copy.device).size();
  }
  const std::optional<Duration> slo = waiting.slo();
  if (most == all || !slo) return std::nullopt;
  const auto steps = static_cast<int64_t>(backlog(waiting).totals(waiting.step.model).steps);
  // Half of the SLO, since a line that is kept short by shedding never fills all of it.
  return 2 * steps * waiting.cost > *slo * most ? std::optional(most) : std::nullopt;
}

}  // namespace rateio::pool
