#include "plan/simulate/replay.h"

#include <algorithm>
#include <set>

#include "base/check.h"
#include "base/clock.h"
#include "cluster/least_waste.h"
#include "plan/simulate/meter.h"

namespace rateio::plan::simulate {
namespace {

// Far enough from where times overflow. What has not started by then never does.
constexpr Time kHorizon{200 * kLongestDuration};

class Replay {
 public:
  Replay(const Scenario& scenario, cluster::Scheduler& scheduler)
      : scenario_(scenario),
        scheduler_(scheduler),
        empty_(scheduler.ledger().held(), scheduler.ledger().tenants(),
               {scenario.rules.isolation, std::nullopt, std::nullopt},
               std::make_unique<cluster::LeastWaste>(scheduler.ledger().held())),
        demands_(demands_of(scenario, scheduler.ledger().held())),
        outcome_{.tenants = std::vector<Tally>(scenario.tenants.size())},
        meter_(scenario, scheduler.ledger(), span_of(scenario), outcome_),
        job_of_(scenario.pods.size()),
        places_(scenario.pods.size()),
        states_(scenario.jobs.size()) {
    for (uint32_t job = 0; job < scenario.jobs.size(); ++job) {
      for (const uint32_t pod : scenario.jobs[job].pods) job_of_[pod] = job;
      events_.insert({Time(scenario.jobs[job].arrival), Step::kArrives, job});
    }
  }

  Result<Outcome> run(Progress& progress) {
    while (true) {
      now_ = std::min(events_.empty() ? kNever : events_.begin()->at, scheduler_.next_decision());
      meter_.advance(now_.time_since_epoch());
      if (now_ > kHorizon) return std::move(outcome_);
      std::vector<uint32_t> arrived;
      const Time before = now();
      while (!events_.empty() && events_.begin()->at == now_) {
        const Event event = events_.extract(events_.begin()).value();
        if (event.step != Step::kArrives) remove(event.job, event.step == Step::kEnds);
        if (event.step != Step::kEnds) RATEIO_TRY(submit(event.job));
        if (event.step == Step::kArrives) arrived.push_back(event.job);
      }
      decide(before);
      progress = static_cast<double>(outcome_.all.pods + outcome_.all.started) /
                 static_cast<double>(2 * scenario_.pods.size());
      if (explain(arrived)) decide(now());
    }
  }

 private:
  // At one moment, in this order.
  enum class Step : uint8_t { kEnds, kLeaves, kArrives };

  struct Event {
    Time at;
    Step step;
    uint32_t job;

    friend auto operator<=>(const Event&, const Event&) = default;
  };

  struct JobState {
    bool has_started = false;
    Time queued;
    Time started;
    Duration waited{0};
  };

  Result<> submit(uint32_t job) {
    states_[job].queued = now_;
    for (const uint32_t index : scenario_.jobs[job].pods) {
      const cluster::Pod& pod = scenario_.pods[index];
      RATEIO_TRY(scheduler_.submit(pod, now_));
      meter_.add_waiting(pod, demands_[index]);
      if (states_[job].has_started) continue;
      for (Tally* tally : outcome_.tallies_of(pod)) ++tally->pods;
    }
    return {};
  }

  void remove(uint32_t job, bool is_done) {
    for (const uint32_t index : scenario_.jobs[job].pods) {
      const cluster::Pod& pod = scenario_.pods[index];
      const auto [node, charge] = places_[index];
      scheduler_.end(pod.id);
      meter_.add_running(pod, -charge, node);
      for (Tally* tally : outcome_.tallies_of(pod)) {
        if (is_done) {
          ++tally->started;
          tally->waits.add(states_[job].waited);
        } else {
          tally->lost_card_hours += charge.cards() * to_seconds(now_ - states_[job].started) / 3600;
        }
      }
    }
    outcome_.last_end = now_.time_since_epoch();
  }

  void decide(Time before) {
    const std::vector<cluster::Action> actions = scheduler_.decide(now_);
    outcome_.decisions.add(now() - before);
    for (const cluster::Action& action : actions) {
      std::visit([&](const auto& own) { carry_out(own); }, action);
    }
  }

  void carry_out(const cluster::Start& start) {
    const size_t index = index_of(start.pod);
    const cluster::Pod& pod = scenario_.pods[index];
    const Job& job = scenario_.jobs[job_of_[index]];
    JobState& state = states_[job_of_[index]];
    places_[index] = {start.placement.node, start.placement.charge()};
    meter_.add_waiting(pod, -demands_[index]);
    meter_.add_running(pod, start.placement.charge(), start.placement.node);
    state.started = now_;
    events_.insert({now_ + job.run, Step::kEnds, job_of_[index]});
    state.has_started = true;
    state.waited += now_ - std::exchange(state.queued, now_);
  }

  void carry_out(const cluster::Evict& evict) {
    const uint32_t job = job_of_[index_of(evict.pod)];
    ++outcome_.evictions[evict.cause];
    for (Tally* tally : outcome_.tallies_of(scenario_.pods[index_of(evict.pod)]))
      ++tally->evictions;
    const Event end{states_[job].started + scenario_.jobs[job].run, Step::kEnds, job};
    if (end.at <= now_ + scenario_.grace) return;
    events_.erase(end);
    events_.insert({now_ + scenario_.grace, Step::kLeaves, job});
  }

  // None if the job would start on the empty cluster.
  std::optional<cluster::Reason> reason_when_alone(std::span<const uint32_t> pods) {
    for (const uint32_t pod : pods)
      RATEIO_CHECK(empty_.submit(scenario_.pods[pod], now_).has_value());
    std::optional<cluster::Reason> reason;
    if (empty_.decide(now_).empty()) {
      reason = {cluster::Blocker::kImpossible,
                "cannot start even on the empty cluster: it " +
                    empty_.why(cluster::PodId{pods.front()}, now_).text};
    }
    for (const uint32_t pod : pods) empty_.end(cluster::PodId{pod});
    return reason;
  }

  // Whether it has dropped any of them.
  bool explain(std::span<const uint32_t> arrived) {
    bool dropped = false;
    for (const uint32_t job : arrived) {
      if (states_[job].has_started) continue;
      const std::vector<uint32_t>& pods = scenario_.jobs[job].pods;
      const cluster::Pod& first = scenario_.pods[pods.front()];
      cluster::Reason reason = scheduler_.why(first.id, now_);
      const bool is_limited = reason.blocker == cluster::Blocker::kLimit;
      if (is_limited || (pods.size() > 1 && reason.blocker >= cluster::Blocker::kCards)) {
        reason = reason_when_alone(pods).value_or(reason);
      }
      outcome_.note(first, pods.size(), reason);
      if (reason.blocker != cluster::Blocker::kImpossible) continue;
      dropped = true;
      for (const uint32_t index : pods) {
        scheduler_.end(cluster::PodId{index});
        meter_.add_waiting(scenario_.pods[index], -demands_[index]);
      }
    }
    return dropped;
  }

  const Scenario& scenario_;
  cluster::Scheduler& scheduler_;
  cluster::Scheduler empty_;
  std::vector<cluster::Amount> demands_;
  Outcome outcome_;
  Meter meter_;
  // These two are by pod.
  std::vector<uint32_t> job_of_;
  std::vector<std::pair<cluster::NodeId, cluster::Amount>> places_;
  std::vector<JobState> states_;
  std::set<Event> events_;
  Time now_;
};

}  // namespace

Duration span_of(const Scenario& scenario) {
  Duration span{0};
  for (const Job& job : scenario.jobs) span = std::max(span, job.arrival + job.run);
  return span;
}

Result<Outcome> replay(const Scenario& scenario, cluster::Scheduler& scheduler,
                       Progress& progress) {
  return Replay(scenario, scheduler).run(progress);
}

}  // namespace rateio::plan::simulate
