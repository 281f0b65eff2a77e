// More models than memory.
#include "pool/simulation_test.h"

namespace rateio::pool::residency_test {
namespace {

using Load = ModelSettings::Load;

constexpr ModelSettings kOnDemand{.load = Load::kOnDemand};
constexpr ModelId kA{0};
constexpr ModelId kB{1};
constexpr ModelId kC{2};
constexpr TenantId kOther{1};
constexpr DeviceId kDevice{};

Arrived to(ModelId model, TenantId tenant = {}, Class work_class = Class::kOnline) {
  return {.tenant = tenant, .step = {.model = model, .batch_key = 0}, .asked_class = work_class};
}

// One device, and models of 100 MiB that take 100 ms to load, unless a test says otherwise.
class Memory : public testing::Test {
 protected:
  void start(uint64_t budget, std::vector<ModelSettings> models) {
    settings.devices.front().budget = mebibytes(budget);
    settings.models = std::move(models);
    sim.footprint = [this](ModelId model) { return sizes.contains(model) ? sizes[model] : usual; };
    sim.load_time = [this](const LoadModel& load) { return sim.footprint(load.model).reload_time; };
    sim.tell(settings);
    sim.wait(10s);
  }

  Record ask(const Arrived& arrival) {
    const RequestId id = sim.submit(arrival);
    for (int waited = 0; !sim[id].answer && waited < 100'000; ++waited) sim.wait(10ms);
    return sim[id];
  }
  Outcome outcome(const Arrived& arrival) { return ask(arrival).answer->outcome; }
  bool holds(ModelId model) const { return sim.copies.contains({model, kDevice}); }

  Configured settings{.devices = {{}}};
  Footprint usual{.weights = mebibytes(100), .reload_time = 100ms};
  std::map<ModelId, Footprint> sizes;
  Simulation sim;
};

TEST_F(Memory, AModelLoadsAtItsFirstRequestWhichIsAnsweredLateRatherThanShed) {
  start(150, {{.slo = 20ms, .load = Load::kOnDemand}});
  EXPECT_TRUE(sim.has_preloaded);
  EXPECT_TRUE(sim.loaded.empty());
  for (int i = 0; i < 20; ++i) sim.submit(to(kA));
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 20);
  EXPECT_NEAR(to_seconds(sim.requests[0].answer->load), 0.1, 0.001);
  EXPECT_EQ(sim.requests[0].answer->cause, Cause::kColdLoad);
  EXPECT_EQ(sim.loaded.size(), 1);
}

TEST_F(Memory, TheBudgetIsInBytesSoALargeModelEvictsSeveralSmallOnes) {
  sizes[ModelId{3}] = {.weights = mebibytes(190), .reload_time = 100ms};
  start(320, {{}, {}, {}, kOnDemand});
  EXPECT_EQ(outcome(to(ModelId{3})), Outcome::kDone);
  EXPECT_EQ(sim.unloaded.size(), 2);
  EXPECT_LE(sim.most_held, mebibytes(320));
}

TEST_F(Memory, ThePeakOfALoadDrawsOnTheBudget) {
  sizes[kC] = {.weights = mebibytes(100), .load_peak = mebibytes(200), .reload_time = 100ms};
  start(320, {{}, {}, kOnDemand});
  EXPECT_EQ(outcome(to(kC)), Outcome::kDone);
  EXPECT_EQ(sim.unloaded.size(), 1);
  EXPECT_LE(sim.most_held, mebibytes(320));
}

TEST_F(Memory, PreloadingEvictsNothingAndLeavesRoomForWhatIsPinned) {
  start(220, {{}, {}, {.load = Load::kPinned}});
  EXPECT_TRUE(sim.has_preloaded);
  EXPECT_TRUE(holds(kA) && !holds(kB) && holds(kC));
  for (const ModelId model : {kB, kA, kB}) EXPECT_EQ(outcome(to(model)), Outcome::kDone);
  EXPECT_FALSE(std::ranges::contains(sim.withdrawn, kC, &Withdrawn::model));
}

TEST_F(Memory, EvictionKeepsThePopularModelThoughItWasNotTheLatest) {
  start(220, {kOnDemand, kOnDemand, kOnDemand});
  sim.play({{to(kA), 2}}, 20s);
  ask(to(kB));
  sim.wait(1s);
  ask(to(kC));
  EXPECT_TRUE(holds(kA));
}

TEST_F(Memory, EvictionKeepsTheModelThatIsSlowToReloadButNotOneThatIsNoLongerAskedFor) {
  sizes[kA] = {.weights = mebibytes(100), .reload_time = 1s};
  start(220, {kOnDemand, kOnDemand, kOnDemand});
  for (const ModelId model : {kA, kB, kC}) ask(to(model));
  EXPECT_TRUE(holds(kA));
  sim.play({{to(kA), 20}}, 300s);
  sim.play({{to(kB), 1}, {to(kC), 1}}, 60s);
  EXPECT_TRUE(holds(kB) && holds(kC));
}

TEST_F(Memory, AModelInUseFinishesItsRunAndARequestDoesNotReviveIt) {
  start(150, {kOnDemand, kOnDemand});
  sim.run_time = [](ModelId model, uint32_t) { return model == kA ? 10s : 5ms; };
  const RequestId running = sim.submit(to(kA));
  sim.wait(1s);
  const RequestId newcomer = sim.submit(to(kB));
  sim.wait(5s);
  EXPECT_EQ(sim.withdrawn.size(), 1);
  EXPECT_TRUE(sim.unloaded.empty());
  const RequestId latecomer = sim.submit(to(kA));
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 3);
  EXPECT_LT(sim[running].answered, sim[newcomer].answered);
  EXPECT_LT(sim[newcomer].answered, sim[latecomer].answered);
}

TEST_F(Memory, AlternatingModelsAreGroupedWithABoundedWait) {
  start(150, {kOnDemand, kOnDemand});
  for (const auto& answers : sim.play({{to(kA), 60}, {to(kB), 60}}, 60s)) {
    EXPECT_EQ(attainment(answers, settings.max_wait + 400ms), 1);
  }
  EXPECT_LT(100ms * sim.loaded.size(), 6s);
}

TEST_F(Memory, TwoSequentialOrSparseClientsAreGroupedToo) {
  start(150, {kOnDemand, kOnDemand});
  sim.play({{to(kA), 0, 1}, {to(kB), 0, 1}}, 60s);
  EXPECT_LT(100ms * std::exchange(sim.loaded, {}).size(), 6s);
  sim.play({{to(kA), 9}, {to(kB), 9}}, 60s);
  EXPECT_LT(100ms * sim.loaded.size(), 9s);
}

TEST_F(Memory, LowerWorkLeavesAnOnlineModelThatIsInSteadyUse) {
  start(150, {{.slo = 50ms}, kOnDemand});
  sim.play({{to(kA), 5}}, 5s);
  EXPECT_EQ(attainment(sim.play({{to(kA), 5}, {to(kB, {}, Class::kBatch), 0, 1}}, 30s)[0], 50ms),
            1);
}

TEST_F(Memory, AClientThatAlternatesOneRequestAtATimeWaitsOnlyForTheLoad) {
  start(150, {kOnDemand, kOnDemand});
  for (int i = 0; i < 20; ++i) EXPECT_LT(ask(to(i % 2 == 0 ? kA : kB)).latency(), 110ms);
}

TEST_F(Memory, LowerWorkNeverPushesOutABusyOnlineModelButOnlineWorkNeedNotWaitForIt) {
  settings.load_timeout = 30s;
  start(150, {kOnDemand, kOnDemand});
  ask(to(kA));
  const auto answers = sim.play({{to(kA), 0, 2}, {to(kB, {}, Class::kBatch), 0, 1}}, 40s);
  EXPECT_EQ(attainment(answers[0], 20ms), 1);
  EXPECT_EQ(count(answers[1], Outcome::kWaitedForMemory), 1);
  EXPECT_EQ(attainment(sim.play({{to(kA), 0.5}, {to(kB, {}, Class::kBatch), 0, 4}}, 60s)[0], 500ms),
            1);
}

TEST_F(Memory, ATenantThatAsksForEveryModelHoldsUpNeitherResidentNorColdNeighbours) {
  settings.tenants.resize(2);
  std::vector<ModelSettings> models(40, kOnDemand);
  models[0].slo = 50ms;
  start(620, models);
  sim.play({{to(kA), 20}}, 5s);
  std::vector<Simulation::Stream> streams{{to(kA), 20}, {to(kB), 0.2}};
  for (uint32_t model = 2; model < 40; ++model)
    streams.push_back({to(ModelId{model}, kOther), 0, 1});
  const auto answers = sim.play(streams, 60s);
  EXPECT_EQ(attainment(answers[0], 50ms), 1);
  EXPECT_EQ(attainment(answers[1], 500ms), 1);
}

TEST_F(Memory, AModelThatCanNeverFitIsRefusedAtOnceWithTheNumbersAndEvictsNothing) {
  sizes[kC] = {.weights = mebibytes(250)};
  start(320, {{.load = Load::kPinned}, {}, kOnDemand});
  const Record refused = ask(to(kC));
  EXPECT_EQ(refused.answer->outcome, Outcome::kModelTooLarge);
  EXPECT_LT(refused.latency(), 1ms);
  EXPECT_EQ(refused.answer->shortage.needed, mebibytes(250));
  EXPECT_EQ(refused.answer->shortage.available, mebibytes(220));
  EXPECT_TRUE(sim.withdrawn.empty());
}

TEST_F(Memory, ATenantAtItsQuotaGivesUpItsOwnModelsOnly) {
  settings.tenants = {{.quota = {.memory = mebibytes(150)}}, {}};
  sizes[ModelId{3}] = {.weights = mebibytes(200)};
  start(1000, {kOnDemand, kOnDemand, kOnDemand, kOnDemand});
  ask(to(kC, kOther));
  ask(to(kA));
  EXPECT_EQ(outcome(to(kB)), Outcome::kDone);
  EXPECT_TRUE(!holds(kA) && holds(kB) && holds(kC));
  EXPECT_EQ(ask(to(ModelId{3})).answer->shortage.limit, Shortage::Limit::kQuota);
  EXPECT_EQ(outcome(to(ModelId{3}, kOther)), Outcome::kDone);
  EXPECT_EQ(outcome(to(ModelId{3})), Outcome::kModelTooLarge);
  // Another tenant takes over what it uses.
  ask(to(kB, kOther));
  EXPECT_EQ(sim.residency().ledger().of(TenantId{}).held(), Bytes{});
}

TEST_F(Memory, EntriesWithOneFileCountOnceAndLeaveTogether) {
  start(150, {kOnDemand, {.load = Load::kOnDemand, .weights = WeightsId{0}}, kOnDemand});
  sim.play({{to(kA), 20}, {to(kB), 20}}, 2s);
  EXPECT_TRUE(sim.unloaded.empty());
  ask(to(kC));
  EXPECT_EQ(sim.withdrawn.size(), 2);
  EXPECT_EQ(sim.unloaded.size(), 1);
}

TEST_F(Memory, AnIdleModelLeavesAfterItsTimeAndWhatWasLearntOfItStays) {
  start(150, {{.load = Load::kOnDemand, .unload_after = 1min}});
  ask(to(kA));
  sim.wait(59s);
  ask(to(kA));
  sim.wait(59s);
  EXPECT_TRUE(holds(kA));
  sim.wait(2s);
  EXPECT_FALSE(holds(kA));
  EXPECT_EQ(sim.residency().ledger().of(kDevice).held(), Bytes{});
}

TEST_F(Memory, AHungLoadTimesOutWhileOthersGoOnAndItsMemoryStaysSetAside) {
  settings.load_timeout = 30s;
  sizes[kA] = {.weights = mebibytes(100), .reload_time = kLongestDuration};
  start(250, {kOnDemand, kOnDemand, kOnDemand});
  const RequestId stuck = sim.submit(to(kA));
  EXPECT_LT(ask(to(kB)).latency(), 110ms);
  sim.wait(30s);
  EXPECT_EQ(sim.loads_timed_out, 1);
  EXPECT_EQ(sim[stuck].latency(), 30s);
  sim.wait(1h);
  EXPECT_EQ(ask(to(kA)).latency(), 0s);
  EXPECT_EQ(outcome(to(kC)), Outcome::kDone);
  EXPECT_LE(sim.most_held, mebibytes(250));
}

TEST_F(Memory, AFailedLoadIsTriedAgainAfterABackOff) {
  start(150, {kOnDemand});
  sim.loads = [](const LoadModel&) { return false; };
  EXPECT_EQ(count(sim.play({{to(kA), 100}}, 20s)[0], Outcome::kDone), 0);
  EXPECT_EQ(sim.loaded.size(), 4);
  sim.loads = [](const LoadModel&) { return true; };
  sim.wait(20s);
  EXPECT_EQ(outcome(to(kA)), Outcome::kDone);
}

TEST_F(Memory, ACardParksWhatItEvictsAndDropsTheLeastWantedWhenTheHostIsFull) {
  settings.devices.front().is_card = true;
  settings.parked_memory = mebibytes(100);
  usual.parked = mebibytes(100);
  start(150, {kOnDemand, kOnDemand, kOnDemand});
  ask(to(kA));
  sim.play({{to(kB), 2}}, 10s);
  ASSERT_EQ(sim.unloaded.size(), 1);
  EXPECT_TRUE(sim.unloaded[0].park);
  ask(to(kC));
  ASSERT_EQ(sim.unloaded.size(), 3);
  EXPECT_TRUE(sim.unloaded[1].weights == WeightsId{0} && !sim.unloaded[1].park);
  EXPECT_TRUE(sim.unloaded[2].weights == WeightsId{1} && sim.unloaded[2].park);
  EXPECT_EQ(sim.residency().parked(), mebibytes(100));
}

TEST_F(Memory, WhatAnotherProcessTakesOfACardIsLeftToIt) {
  settings.devices.front() = {.is_card = true, .total = mebibytes(400), .reserve = mebibytes(50)};
  start(350, {{}, {}, {}});
  sim.tell(MemoryRead{kDevice, mebibytes(300 + 90)});
  EXPECT_EQ(sim.copies.size(), 2);
  sim.wait(1s);
  sim.tell(MemoryRead{kDevice, mebibytes(200 + 90)});
  EXPECT_EQ(sim.residency().ledger().limit(kDevice), mebibytes(260));
  sim.tell(MemoryRead{kDevice, mebibytes(200)});
  EXPECT_EQ(sim.residency().ledger().limit(kDevice), mebibytes(350));
}

TEST_F(Memory, ABatchThatWouldNotFitIsMadeSmaller) {
  usual.working = {{1, 1, mebibytes(10)}};
  sim.working_memory = [](const auto& run) { return mebibytes(uint64_t{10} * run.rows); };
  start(150, {{}});
  const auto answers = sim.play({{to(kA), 0, 32}}, 5s)[0];
  EXPECT_EQ(attainment(answers, 1s), 1);
  EXPECT_EQ(std::ranges::count(sim.runs, true, &Simulation::RunRecord::out_of_memory), 0);
  EXPECT_GE(std::ranges::max(sim.runs, {}, &Simulation::RunRecord::rows).rows, 4);
}

TEST_F(Memory, ARunThatRunsOutIsTriedAgainSmallerOrWithMoreUntilThereCanBeNoMore) {
  sim.working_memory = [](const auto& run) { return mebibytes(run.rows * run.row_size); };
  start(320, {{}, {}, {}});
  for (int i = 0; i < 32; ++i) sim.send({.row_size = 4, .batch_key = 0});
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 32);
  EXPECT_TRUE(sim.runs.front().out_of_memory);
  EXPECT_TRUE(sim.withdrawn.empty());
  EXPECT_EQ(outcome({.step = {.row_size = 200}}), Outcome::kDone);
  EXPECT_EQ(sim.withdrawn.size(), 2);
  const Record refused = ask({.step = {.row_size = 300}});
  EXPECT_EQ(refused.answer->outcome, Outcome::kRunTooLarge);
  EXPECT_EQ(refused.answer->shortage.available, mebibytes(220));
  EXPECT_LE(sim.most_held, mebibytes(320));
}

TEST_F(Memory, SmallRunsCannotKeepALargeOneWaitingForEver) {
  settings.devices.front().lanes = 4;
  settings.tenants.resize(2);
  sim.working_memory = [](const auto& run) { return mebibytes(run.row_size); };
  sim.work = [](const auto& run) { return 5ms + 100us * (index_of(run.start.run) % 17); };
  start(200, {{}});
  const auto answers = sim.play(
      {{{.step = {.row_size = 20}}, 0, 8}, {{.tenant = kOther, .step = {.row_size = 95}}, 0, 1}},
      30s);
  EXPECT_GE(answers[1].size(), 5);
  EXPECT_EQ(attainment(answers[1], 3 * settings.max_wait), 1);
}

TEST_F(Memory, TwoModelsThatEachNeedTheOthersRoomToRunTakeTurns) {
  usual.working = {{1, 1, mebibytes(350)}, {1, 1, mebibytes(350)}};
  sim.working_memory = [](const auto&) { return mebibytes(350); };
  start(500, {kOnDemand, kOnDemand});
  sim.submit(to(kA));
  sim.submit(to(kB));
  sim.drain();
  EXPECT_EQ(attainment(sim.requests, 2 * settings.max_wait), 1);
}

TEST_F(Memory, AHungLoadDoesNotKeepStartUpFromEnding) {
  settings.load_timeout = 5s;
  sizes[kA] = {mebibytes(100), mebibytes(200), kLongestDuration};
  start(250, {{}, {}});
  EXPECT_TRUE(sim.has_preloaded);
}

TEST_F(Memory, ASmallModelLoadsWhileALargeOneWaitsForRoom) {
  sizes[kA] = {.weights = mebibytes(600), .reload_time = 200s};
  sizes[kB] = {.weights = mebibytes(600), .reload_time = 1s};
  start(1000, {kOnDemand, kOnDemand, kOnDemand});
  sim.submit(to(kA));
  sim.submit(to(kB));
  sim.wait(5s);
  EXPECT_LT(ask(to(kC)).latency(), 110ms);
}

TEST_F(Memory, OneOnlineRequestDoesNotMakeABatchModelOnlineForGood) {
  start(150, {kOnDemand, kOnDemand});
  ask(to(kA));
  const auto answers =
      sim.play({{to(kA, {}, Class::kBatch), 0, 2}, {to(kB, {}, Class::kBatch), 0, 1}}, 20s);
  EXPECT_GE(count(answers[1], Outcome::kDone), 2);
}

TEST_F(Memory, ATenantsOwnRunsDoNotStarveItsNextLoad) {
  settings.tenants = {{.quota = {.memory = mebibytes(250)}}};
  settings.devices.front().lanes = 2;
  sim.working_memory = [](const auto& run) { return mebibytes(run.start.model == kA ? 60 : 1); };
  sim.work = [](const auto& run) { return 5ms + 100us * (index_of(run.start.run) % 17); };
  start(1000, {{}, kOnDemand});
  const auto answers = sim.play({{{}, 0, 8}, {to(kB), 0.2}}, 30s);
  ASSERT_FALSE(answers[1].empty());
  EXPECT_EQ(attainment(answers[1], 2 * settings.max_wait), 1);
}

TEST_F(Memory, AQuotaGivesBackAModelThatItsTenantOnlyTookOver) {
  settings.tenants = {{.quota = {.memory = mebibytes(150)}}, {}};
  start(1000, {{}, kOnDemand});
  for (const ModelId model : {kA, kB}) EXPECT_EQ(outcome(to(model)), Outcome::kDone);
  EXPECT_TRUE(holds(kA) && holds(kB));
}

TEST_F(Memory, ARequestThatFitsInWhatIsFreeNeedsNoEviction) {
  sim.working_memory = [](const auto& run) { return mebibytes(run.row_size); };
  start(560, {{}, {}});
  EXPECT_EQ(outcome({.step = {.row_size = 300}}), Outcome::kDone);
  EXPECT_TRUE(sim.withdrawn.empty());
}

TEST_F(Memory, AModelThatProvesTooLargeOnlyOnceLoadedIsUnloadedAndNotTriedAgainAtOnce) {
  start(320, {{}, kOnDemand});
  const RequestId id = sim.submit(to(kB));
  sim.wait(50ms);
  sizes[kB] = {.weights = mebibytes(400)};
  sim.wait(1s);
  sizes.clear();
  EXPECT_EQ(sim[id].answer->shortage.needed, mebibytes(400));
  EXPECT_EQ(outcome(to(kB)), Outcome::kModelTooLarge);
  EXPECT_TRUE(holds(kA) && sim.runs.empty());
  EXPECT_EQ(sim.loaded.size(), 2);
}

TEST_F(Memory, ALoadedModelGetsRoomToRunBeforeTheNextIsLoaded) {
  settings.tenants = {{.quota = {.memory = mebibytes(265)}}};
  sizes[kB] = sizes[kC] = {.weights = mebibytes(155), .reload_time = 100ms};
  sim.working_memory = [](const auto&) { return mebibytes(30); };
  start(1000, {{}, kOnDemand, kOnDemand});
  sim.play({{to(kA), 2}}, 20s);
  const RequestId first = sim.submit(to(kB));
  EXPECT_EQ(outcome(to(kC)), Outcome::kDone);
  EXPECT_TRUE(sim[first].answer);
  EXPECT_EQ(sim.loaded.size(), 3);
}

TEST_F(Memory, WhatPiledUpDuringALoadDoesNotHoldAPinnedModelUp) {
  start(250, {{.load = Load::kPinned}, kOnDemand});
  for (int i = 0; i < 30; ++i) sim.submit(to(kB));
  const auto answers = sim.play({{to(kA), 0, 1}}, 1s)[0];
  EXPECT_EQ(attainment(answers, 25ms), 1);
}

TEST_F(Memory, WhatPiledUpDuringALoadGoesAfterAPinnedModelThatHasTimeToSpare) {
  start(250, {{.slo = 1s, .load = Load::kPinned}, kOnDemand});
  for (int i = 0; i < 30; ++i) sim.submit(to(kB));
  sim.wait(120ms);
  const size_t first = sim.runs.size();
  for (int i = 0; i < 4; ++i) sim.send({});
  sim.drain();
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(sim.runs[first + i].start.model, kA);
}

TEST_F(Memory, ALostSandboxTakesOnlyItsOwnCopiesAndGetsThemBack) {
  settings.tenants.resize(2);
  start(350, {{}, {.tenants = {kOther}, .load = Load::kPinned, .sandbox = SandboxId{1}}});
  sim.tell(WorkerLost{SandboxId{1}});
  EXPECT_TRUE(holds(kA) && !holds(kB));
  sim.drain();
  EXPECT_TRUE(holds(kB));
  EXPECT_EQ(sim.residency().ledger().of(kDevice).held(), mebibytes(200));
}

TEST_F(Memory, OnACardProcessesTakeTurnsByRunUnlessMpsIsOn) {
  settings.devices.front().is_card = true;
  settings.tenants.resize(2);
  const auto overlaps = [&] {
    const size_t first = sim.runs.size();
    const auto answers =
        sim.play({{to(kA), 100}, {to(kA, {}, Class::kBatch), 0, 2}, {to(kB, kOther), 20}}, 10s);
    EXPECT_EQ(attainment(answers[2], 100ms), 1);
    return std::ranges::count_if(std::span(sim.runs).subspan(first + 1), [](const auto& run) {
      const auto& before = *std::prev(&run);
      return before.ended > run.started && before.start.model != run.start.model;
    });
  };
  start(350, {{}, {.tenants = {kOther}, .sandbox = SandboxId{1}}});
  EXPECT_EQ(overlaps(), 0);
  settings.mps = true;
  sim.tell(settings);
  EXPECT_GT(overlaps(), 0);
}

}  // namespace
}  // namespace rateio::pool::residency_test
