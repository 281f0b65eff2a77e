#include "plan/simulate/study.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/clock.h"
#include "plan/simulate/fill.h"
#include "plan/simulate/replay.h"
#include "plan/simulate/reshape.h"

namespace rateio::plan::simulate {
namespace {

// Each has a copy of the pods.
constexpr size_t kMostThreads = 16;
constexpr std::chrono::seconds kReportEvery{5};

Result<Outcome> run_once(Scenario scenario, const Method& method, Policy policy, uint64_t seed,
                         Progress& progress) {
  const Time before = now();
  if (wants_shuffled_nodes(policy)) {
    const NodeOrder order = shuffled(scenario.nodes.size(), seed);
    scenario = with_nodes(std::move(scenario), order);
  }
  cluster::Fleet fleet = RATEIO_TRY(cluster::Fleet::make(scenario.nodes));
  auto tenants = RATEIO_TRY(cluster::Tenants::make(scenario.tenants, fleet.models()));
  auto packer = make_packer(policy, scenario, fleet);
  if (method.mode == Mode::kExperiment) {
    Result<Scenario> larger = inflated(scenario, fleet, method.load, seed);
    if (!larger) return fail(Code::kInvalid, "--experiment: {}", larger.error().message);
    scenario = std::move(*larger);
  }
  if (method.mode != Mode::kReplay) scenario.rules.min_run = scenario.rules.patience = std::nullopt;
  cluster::Scheduler scheduler(std::move(fleet), std::move(tenants), scenario.rules,
                               std::move(packer));
  Outcome outcome = RATEIO_TRY(method.mode == Mode::kReplay
                                   ? replay(scenario, scheduler, progress)
                                   : fill(scenario, scheduler, method.defragment, progress));
  if (method.mode == Mode::kExperiment) outcome.spots = std::vector<Spot>();
  outcome.took = now() - before;
  return outcome;
}

}  // namespace

Result<Study> run_study(Scenario scenario, Method method) {
  std::vector<Result<Outcome>> results(method.policies.size() * method.seeds);
  std::vector<Progress> progress(results.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < results.size(); i = next++) {
      results[i] = run_once(scenario, method, method.policies[i / method.seeds],
                            method.seed + i % method.seeds, progress[i]);
    }
  };
  const auto threads = std::min<size_t>(
      {method.is_timed ? 1 : std::thread::hardware_concurrency(), results.size(), kMostThreads});
  std::vector<std::future<void>> workers;
  while (workers.size() < threads) workers.push_back(std::async(std::launch::async, work));
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(kReportEvery) == std::future_status::timeout) {
      const double done = std::ranges::fold_left(progress, 0.0, std::plus());
      if (method.on_progress) method.on_progress(done / static_cast<double>(progress.size()));
    }
    worker.get();
  }

  Study study{std::move(scenario), std::move(method)};
  for (size_t i = 0; i < results.size(); ++i) {
    if (i % study.method.seeds == 0) study.outcomes.emplace_back();
    study.outcomes.back().push_back(RATEIO_TRY(std::move(results[i])));
  }
  return study;
}

}  // namespace rateio::plan::simulate
