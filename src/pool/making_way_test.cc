// Classes, overtaking and floors.
#include "pool/simulation_test.h"

namespace rateio::pool::making_way_test {
namespace {

constexpr ModelId kSlow{1};
constexpr TenantId kOther{1};
constexpr Arrived kOnline{.step = {.batch_key = 0}};

Arrived slow(Class asked = Class::kOnline, TenantId tenant = {}) {
  return {.tenant = tenant, .step = {.model = kSlow}, .asked_class = asked};
}

Configured two_models(ModelSettings quick = {}, ModelSettings slow = {}) {
  return {.devices = {{}}, .models = {std::move(quick), std::move(slow)}, .tenants = {{}, {}}};
}

void make_slow(Simulation& sim, Duration takes = 1s) {
  sim.run_time = [takes, usual = sim.run_time](ModelId model, uint32_t rows) {
    return model == kSlow ? takes * rows : usual(model, rows);
  };
}

TEST(Classes, GoInOrderAcrossModelsAndTenants) {
  Simulation sim(two_models());
  const RequestId experiment = sim.submit(slow(Class::kExperiment));
  const RequestId batch = sim.submit({.tenant = kOther, .asked_class = Class::kBatch});
  const RequestId online = sim.submit(slow());
  sim.drain();
  EXPECT_EQ(sim[online].latency(), 5ms);
  EXPECT_EQ(sim[batch].latency(), 10ms);
  EXPECT_EQ(sim[experiment].latency(), 15ms);
}

TEST(Classes, ARequestRunsInTheLowestOfItsOwnItsTenantsAndItsModels) {
  Configured settings = two_models({}, {.highest_class = Class::kExperiment});
  settings.tenants[1].highest_class = Class::kBatch;
  Simulation sim(settings);
  const auto served_as = [&](const Arrived& arrival) {
    const RequestId id = sim.submit(arrival);
    sim.drain();
    return sim[id].answer->served_as;
  };
  EXPECT_EQ(served_as({}), Class::kOnline);
  EXPECT_EQ(served_as({.asked_class = Class::kBatch}), Class::kBatch);
  EXPECT_EQ(served_as({.tenant = kOther, .asked_class = Class::kOnline}), Class::kBatch);
  EXPECT_EQ(served_as(slow(Class::kOnline, kOther)), Class::kExperiment);
}

TEST(Classes, ARunningLowerRunMakesWayAndIsNotThrownAway) {
  for (const bool is_card : {false, true}) {
    Configured settings = two_models();
    settings.devices[0].is_card = is_card;
    Simulation sim(settings);
    make_slow(sim);
    const RequestId job = sim.submit(slow(Class::kBatch, kOther));
    sim.wait(500ms);
    const RequestId online = sim.submit(kOnline);
    sim.drain();
    EXPECT_EQ(sim[online].latency(), 5ms);
    EXPECT_EQ(sim[job].latency(), 1005ms);
    EXPECT_EQ(sim[job].answer->device_time, 1s);
    EXPECT_EQ((sim.waited[{kOther, TenantId{}}]), 5ms);
  }
}

TEST(Classes, BatchDoesNotWaitOutAnExperiment) {
  Simulation sim(two_models());
  make_slow(sim, 90s);
  sim.submit(slow(Class::kExperiment));
  sim.wait(1s);
  const RequestId batch = sim.submit({.asked_class = Class::kBatch});
  sim.drain();
  EXPECT_EQ(sim[batch].latency(), 10ms);
}

TEST(Classes, AJobGetsTheIdleTimeAndChangesNothingForOnlineWork) {
  const auto play = [](int jobs) {
    Simulation sim(two_models({.slo = 50ms}));
    make_slow(sim, 100ms);
    return sim.play({{kOnline, 0.3 * kCapacity}, {slow(Class::kBatch, kOther), 0, jobs}}, 20s);
  };
  const auto alone = play(0);
  const auto beside = play(2);
  EXPECT_TRUE(std::ranges::equal(alone[0], beside[0], {}, &Record::latency, &Record::latency));
  EXPECT_GT(device_seconds(beside[1]), 0.98 * (20 - device_seconds(alone[0])));
}

TEST(Classes, BelowItsModelsClassARequestHasNoSloToBeShedBy) {
  Simulation sim(two_models({.slo = 50ms}));
  sim.warm_up();
  for (int i = 0; i < 200; ++i)
    sim.submit({.step = {.batch_key = 0}, .asked_class = Class::kBatch});
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kShed), 0);
}

TEST(Classes, OnlineWorkPrefersALaneWithNoJobOnIt) {
  Configured settings = two_models();
  settings.devices[0].lanes = 2;
  Simulation sim(settings);
  make_slow(sim);
  const RequestId job = sim.submit(slow(Class::kBatch));
  sim.wait(1ms);
  sim.play({{kOnline, 0, 1}}, 2s);
  EXPECT_EQ(sim[job].latency(), 1s);
}

TEST(Classes, OnACardALowerRunIsCutToTheTightestOnlineSlack) {
  for (const bool is_card : {false, true}) {
    Configured settings = two_models({.slo = 30ms});
    settings.devices[0].is_card = is_card;
    Simulation sim(settings);
    sim.warm_up();
    sim.warm_up(kSlow);
    sim.play({{{.step = {.model = kSlow, .batch_key = 0}, .asked_class = Class::kBatch}, 0, 99}},
             2s);
    const Duration longest = std::ranges::max(sim.runs, {}, &Simulation::RunRecord::work).work;
    EXPECT_EQ(longest <= 25ms, is_card);
  }
}

TEST(Overtaking, AQuickModelDoesNotWaitOutASlowOne) {
  for (const TenantId tenant : {TenantId{}, kOther}) {
    Simulation sim(two_models());
    make_slow(sim);
    sim.warm_up();
    const auto answers = sim.play({{kOnline, 30}, {slow(Class::kOnline, tenant), 0, 4}}, 20s);
    EXPECT_GE(attainment(answers[0], 30ms), 0.99);
    EXPECT_GE(count(answers[1], Outcome::kDone), 16);
  }
}

TEST(Overtaking, WorksBeforeEitherModelHasEverRun) {
  Simulation sim(two_models());
  make_slow(sim, 90s);
  sim.submit(slow());
  sim.wait(1ms);
  const RequestId quick = sim.submit(kOnline);
  sim.drain();
  EXPECT_LT(sim[quick].latency(), 60ms);
}

TEST(Overtaking, NestsThreeDeep) {
  Simulation sim({.devices = {{}}, .models = {{}, {}, {}}});
  sim.run_time = [](ModelId model, uint32_t) {
    return std::array{1ms, 100ms, 10000ms}[index_of(model)];
  };
  std::vector<RequestId> ids;
  for (int round = 0; round < 2; ++round) {
    sim.drain();
    ids.clear();
    for (const uint32_t model : {2, 1, 0}) {
      ids.push_back(sim.send({.model = ModelId{model}}));
      sim.wait(10ms);
    }
  }
  sim.drain();
  EXPECT_EQ(sim[ids[2]].latency(), 1ms);
  EXPECT_EQ(sim[ids[1]].latency(), 101ms);
  EXPECT_EQ(sim[ids[0]].latency(), 10101ms);
}

TEST(Overtaking, ASmallRequestPassesAHugeOneOfTheSameModel) {
  Simulation sim(two_models({.slo = 50ms}));
  sim.warm_up();
  sim.send({.rows = 1000}, {}, kOther);
  sim.wait(1ms);
  const RequestId small = sim.submit(kOnline);
  sim.drain();
  EXPECT_EQ(sim[small].latency(), 5ms);
}

TEST(Overtaking, AFloodOfQuickRequestsLeavesTheSlowRunItsShare) {
  Configured settings = two_models();
  settings.tenants[1].share = 3;
  Simulation sim(settings);
  make_slow(sim, 10s);
  const auto answers = sim.play({{slow(Class::kOnline, kOther), 0, 2}, {{}, 0, 4}}, 60s);
  EXPECT_NEAR(device_seconds(answers[1]), 15, 1);
  EXPECT_GE(attainment(answers[1], 200ms), 0.99);
}

TEST(Overtaking, NeverMakesASlowRunMissItsSloForAFlood) {
  Simulation sim(two_models({}, {.slo = 1500ms}));
  make_slow(sim);
  sim.submit(slow());
  sim.drain();
  sim.wait(5s);
  const RequestId id = sim.submit(slow(Class::kOnline, kOther));
  sim.wait(1ms);
  sim.play({{kOnline, 2 * kCapacity}}, 3s);
  EXPECT_LE(sim[id].latency(), 1500ms);
}

TEST(Overtaking, ANeighboursSlowModelsCannotLockQuickWorkOut) {
  Simulation sim({.devices = {{}}, .models = {{.slo = 50ms}, {}, {}, {}}, .tenants = {{}, {}}});
  sim.run_time = [usual = sim.run_time](ModelId model, uint32_t rows) {
    return std::array<Duration, 4>{usual(model, rows), 5s, 600ms, 100ms}[index_of(model)];
  };
  sim.warm_up();
  std::vector<Simulation::Stream> streams{{kOnline, 0.15 * kCapacity}};
  for (const uint32_t model : {1, 2, 3}) {
    streams.push_back({{.tenant = kOther, .step = {ModelId{model}}}, 0, 1});
  }
  EXPECT_GE(attainment(sim.play(streams, 30s)[0], 50ms), 0.99);
}

TEST(Overtaking, PassesANeighboursInputThatIsSlowForItsSize) {
  Simulation sim(two_models({.slo = 50ms}));
  sim.warm_up();
  sim.run_time = [runs = 0](ModelId, uint32_t) mutable { return runs++ == 0 ? 3000ms : 5ms; };
  sim.submit({.tenant = kOther, .step = kOnline.step});
  sim.wait(1s);
  const RequestId id = sim.submit(kOnline);
  sim.drain();
  EXPECT_EQ(sim[id].latency(), 5ms);
}

TEST(Classes, ACopyWithOneStreamHasOneRunAtATimeAndTheWaitIsBlamedOnIt) {
  Simulation sim({.devices = {{.is_card = true}}, .models = {}, .tenants = {{}, {}}});
  sim.runs_take_turns = true;
  sim.tell(Configured{.devices = {{.is_card = true}}, .models = {{}}, .tenants = {{}, {}}});
  sim.submit({.tenant = kOther, .asked_class = Class::kBatch});
  sim.wait(1ms);
  const RequestId online = sim.submit(kOnline);
  sim.drain();
  EXPECT_EQ(sim[online].latency(), 9ms);
  EXPECT_EQ((sim.waited[{TenantId{}, kOther}]), 4ms);
}

TEST(Overtaking, CanBeForbidden) {
  Simulation sim(two_models({}, {.interruptible = false}));
  make_slow(sim);
  const RequestId id = sim.submit(slow());
  sim.wait(100ms);
  sim.submit(kOnline);
  sim.drain();
  EXPECT_EQ(sim[id].latency(), 1s);
}

TEST(Floors, AreOffByDefault) {
  Simulation sim(two_models());
  EXPECT_TRUE(sim.play({{kOnline, 0, 99}, {slow(Class::kBatch), 100}}, 5s)[1].empty());
}

TEST(Floors, GiveEachLowerClassItsPartInShortSlices) {
  for (const bool is_card : {false, true}) {
    for (const Duration takes : {2ms, 100ms}) {
      SCOPED_TRACE(testing::Message() << takes << (is_card ? " on a card" : " on a core"));
      Configured settings = two_models({.slo = 50ms});
      settings.devices[0].is_card = is_card;
      settings.floor = {0, 0.15, 0.05};
      Simulation sim(settings);
      make_slow(sim, takes);
      sim.warm_up();
      const auto answers = sim.play(
          {{kOnline, 2 * kCapacity}, {slow(Class::kBatch), 0, 4}, {slow(Class::kExperiment), 0, 4}},
          30s);
      EXPECT_NEAR(device_seconds(answers[1]) / 30, 0.15, 0.02);
      EXPECT_NEAR(device_seconds(answers[2]) / 30, 0.05, 0.02);
      EXPECT_GE(count(answers[0], Outcome::kDone, 50ms) / 30, 0.7 * kCapacity);
    }
  }
}

TEST(Floors, HoldBesideLongOnlineRunsWithoutHoldingQuickOnesUp) {
  Configured settings{.devices = {{}}, .models = {{}, {}, {}}, .floor = {0, 0.2, 0}};
  Simulation sim(settings);
  make_slow(sim, 2s);
  sim.warm_up();
  const auto answers = sim.play(
      {{kOnline, 20}, {slow(), 0, 2}, {{.step = {ModelId{2}}, .asked_class = Class::kBatch}, 0, 2}},
      60s);
  EXPECT_GE(attainment(answers[0], 50ms), 0.99);
  EXPECT_NEAR(device_seconds(answers[2]) / 60, 0.2, 0.02);
}

TEST(Floors, HoldNothingBackWhileTheLowerClassGetsEnoughAnyway) {
  const auto play = [](double floor) {
    Configured settings = two_models({.slo = 50ms});
    settings.floor = {0, floor, 0};
    Simulation sim(settings);
    make_slow(sim);
    sim.submit(slow(Class::kBatch));
    sim.wait(500ms);
    return sim.play({{kOnline, 0.3 * kCapacity}, {slow(Class::kBatch), 0, 2}}, 10s)[0];
  };
  EXPECT_TRUE(std::ranges::equal(play(0), play(0.1), {}, &Record::latency, &Record::latency));
}

}  // namespace
}  // namespace rateio::pool::making_way_test
