#include "pool/simulation_test.h"

namespace rateio::pool::flows_test {
namespace {

// A cheap step, then a dear one. The third model is the one that clients name.
constexpr ModelId kPrepare{0};
constexpr ModelId kEncode{1};
constexpr ModelId kWhole{2};

Configured pipeline(ModelSettings whole, uint32_t lanes = 1) {
  whole.load = ModelSettings::Load::kOnDemand;
  return {.devices = {{lanes}}, .models = {{}, {}, whole}, .tenants = {{}, {}}};
}

Arrived flow(TenantId tenant = {}) {
  return {.tenant = tenant,
          .step = {.model = kWhole},
          .stops = {{kPrepare, 1}, {kEncode, 0}},
          .first = {{.model = kPrepare, .batch_key = 0, .stages_after = 1}}};
}

void start(Simulation& sim, const Configured& settings, Step second = {kEncode, 1, 1, 0}) {
  sim.run_time = [](ModelId model, uint32_t rows) {
    return model == kPrepare ? 100us + 100us * rows : 2600us + 2400us * rows;
  };
  sim.step_result = [second](const Step& step) {
    return step.stages_after == 1 ? StepResult{.next = {second}} : StepResult{};
  };
  sim.tell(settings);
}

void warm_up(Simulation& sim) {
  sim.warm_up(kPrepare);
  sim.warm_up(kEncode);
}

TEST(Flows, OneBillGoesToTheNamedModelWhichIsNeverLoaded) {
  Simulation sim;
  start(sim, pipeline({}));
  const RequestId id = sim.submit(flow());
  sim.drain();
  EXPECT_EQ(sim[id].answer->device_time, 5200us);
  EXPECT_EQ(sim.charged_for, (std::map<ModelId, Duration>{{kWhole, 5200us}}));
  EXPECT_FALSE(std::ranges::contains(sim.loaded, kWhole, &LoadModel::model));
}

TEST(Flows, AStepSharesARunWithPlainRequestsAndEachPaysUnderItsOwnName) {
  Simulation sim;
  start(sim, pipeline({}));
  sim.submit({.step = {kWhole}, .stops = {{kEncode}}, .first = {{kEncode, 3, 1, 0}}});
  sim.send({kEncode, 1, 1, 0});
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 1);
  EXPECT_EQ(sim.charged_for[kWhole], 12200us * 3 / 4);
  EXPECT_EQ(sim.charged_for[kEncode], 12200us / 4);
}

TEST(Flows, AnEarlyStageGoesAheadOfALaterDeadlineThatLeavesItNoTime) {
  Configured settings = pipeline({.slo = 12ms});
  settings.models.push_back({.slo = 10ms});
  Simulation sim;
  start(sim, settings);
  warm_up(sim);
  sim.warm_up(ModelId{3});
  const size_t first = sim.runs.size();
  sim.send({.model = ModelId{3}});
  sim.submit(flow());
  sim.drain();
  EXPECT_EQ(sim.runs[first].start.model, kPrepare);
}

TEST(Flows, UnderOverloadTheExcessIsShedEarlyAndTheRestAreOnTime) {
  Simulation sim;
  start(sim, pipeline({.slo = 60ms}));
  warm_up(sim);
  const std::vector<Record> all = sim.play({{flow(), 3 * kCapacity}}, 5s).front();
  EXPECT_GT(count(all, Outcome::kDone, 60ms), 0.8 * 5 * kCapacity);
  EXPECT_GT(count(all, Outcome::kDone, 60ms), 0.97 * count(all, Outcome::kDone));
  std::vector<Record> shed = all;
  std::erase_if(shed, [](const Record& each) { return each.answer->outcome != Outcome::kShed; });
  EXPECT_LT(device_seconds(shed), 0.05 * device_seconds(all));
}

TEST(Flows, BelowCapacityNothingIsRefused) {
  Simulation sim;
  start(sim, pipeline({.slo = 60ms}));
  warm_up(sim);
  const std::vector<Record> all = sim.play({{flow(), 0.4 * kCapacity}}, 5s).front();
  EXPECT_EQ(attainment(all, 60ms), 1);
}

TEST(Flows, AFloodOfThemIsShedFromItsOwnTenant) {
  Simulation sim;
  start(sim, pipeline({.slo = 60ms}));
  warm_up(sim);
  const auto played =
      sim.play({{flow(), 3 * kCapacity}, {flow(TenantId{1}), 0.15 * kCapacity}}, 5s);
  EXPECT_GT(attainment(played[1], 60ms), 0.98);
}

TEST(Flows, ARateQuotaCountsTheRequestOnce) {
  Configured settings = pipeline({});
  settings.tenants[0].quota = {.requests_per_second = 1, .burst = 2};
  Simulation sim;
  start(sim, settings);
  for (const Outcome outcome : {Outcome::kDone, Outcome::kDone, Outcome::kOverRateQuota}) {
    const RequestId id = sim.submit(flow());
    sim.wait(10ms);
    EXPECT_EQ(sim[id].answer->outcome, outcome);
  }
}

TEST(Flows, TheQueueLimitsOfTheNamedModelAndOfEachStopHold) {
  Configured settings = pipeline({.max_queue = 2});
  settings.models[1].max_queue = 1;
  Simulation sim;
  start(sim, settings);
  sim.submit(flow());
  sim.submit(flow());
  const RequestId third = sim.submit(flow());
  sim.drain();
  EXPECT_EQ(sim[third].answer->outcome, Outcome::kQueueFull);
  EXPECT_EQ(sim[third].answer->about, std::nullopt);
  sim.send({kEncode});
  const RequestId behind = sim.submit(flow());
  sim.drain();
  EXPECT_EQ(sim[behind].answer->about, kEncode);
}

TEST(Flows, WhatAStageYieldsIsBoundedByTheLimitOnQueuedBytes) {
  Configured settings = pipeline({});
  settings.max_queued = {250};
  Simulation sim;
  start(sim, settings, {.model = kEncode, .bytes = {100}});
  for (int i = 0; i < 5; ++i) sim.submit(flow());
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 2);
  EXPECT_EQ(count(sim.requests, Outcome::kQueuedBytesFull), 3);
}

TEST(Flows, ALaterModelIsLoadedWhenItsTurnComesAndOneThatFailsIsNamed) {
  Configured settings = pipeline({.slo = 20ms});
  settings.models[1].load = ModelSettings::Load::kOnDemand;
  Simulation sim;
  sim.loads = [](const LoadModel& load) { return load.model != kEncode; };
  start(sim, settings);
  const RequestId first = sim.submit(flow());
  sim.wait(10ms);
  const RequestId second = sim.submit(flow());
  sim.wait(5s);
  for (const RequestId id : {first, second}) {
    EXPECT_EQ(sim[id].answer->outcome, Outcome::kUnavailable);
    EXPECT_EQ(sim[id].answer->about, kEncode);
  }
  EXPECT_EQ(sim[second].answer->device_time, 0s) << "it was known to be in vain";

  sim.loads = [](const LoadModel&) { return true; };
  sim.load_time = [](const LoadModel&) { return 100ms; };
  const RequestId third = sim.submit(flow());
  sim.drain();
  EXPECT_EQ(sim[third].answer->outcome, Outcome::kDone);
  EXPECT_GE(sim[third].answer->load, 100ms);
  EXPECT_EQ(sim[third].answer->cause, Cause::kColdLoad);
}

TEST(Flows, ModelsThatDoNotFitTogetherTakeTurnsInMemory) {
  Configured settings = pipeline({});
  settings.devices[0].budget = {150};
  Simulation sim;
  sim.footprint = [](ModelId) { return Footprint{.weights = {100}}; };
  start(sim, settings);
  for (int i = 0; i < 4; ++i) sim.submit(flow());
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 4);
}

TEST(Flows, BranchesRunSideBySideAndEndWithTheirRequest) {
  Simulation sim;
  start(sim, pipeline({}, 2));
  const Arrived forked{.step = {kWhole},
                       .stops = {{kEncode}},
                       .first = {{kEncode}, {kEncode}, {kEncode}, {kEncode}}};
  const RequestId whole = sim.submit(forked);
  sim.drain();
  EXPECT_EQ(sim[whole].latency(), 10ms);
  const RequestId left = sim.submit(forked);
  sim.wait(1ms);
  sim.tell(Cancelled{left});
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 6);
  EXPECT_TRUE(sim.runs[4].cancelled && sim.runs[5].cancelled);
}

TEST(Flows, ItRunsInTheLowestClassOfItsModels) {
  Configured settings = pipeline({});
  settings.models[1].highest_class = Class::kBatch;
  Simulation sim;
  start(sim, settings);
  const RequestId id = sim.submit(flow());
  sim.drain();
  EXPECT_EQ(sim[id].answer->served_as, Class::kBatch);
}

}  // namespace
}  // namespace rateio::pool::flows_test
