#include "pool/pool.h"

#include "pool/simulation_test.h"

namespace rateio::pool::pool_test {
namespace {

constexpr ModelId kSecond{1};

Configured one_lane(std::vector<ModelSettings> models) {
  return {.devices = {{}}, .models = std::move(models), .tenants = {{}, {}}};
}

TEST(Batching, ALoneRequestNeverWaits) {
  Simulation sim(one_lane({{.slo = 1s}}));
  sim.offer(2 * kCapacity, 1s);
  const RequestId id = sim.send();
  sim.drain();
  EXPECT_EQ(sim[id].latency(), 5ms);
}

TEST(Batching, WaitingRequestsOfDifferentTenantsShareARunAndItsCost) {
  Simulation sim(one_lane({{}}));
  const RequestId small = sim.send({.rows = 1, .batch_key = 0}, {}, TenantId{0});
  const RequestId large = sim.send({.rows = 3, .batch_key = 0}, {}, TenantId{1});
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 1);
  EXPECT_EQ(sim[small].answer->device_time, 12200us / 4);
  EXPECT_EQ(sim[large].answer->device_time, 12200us * 3 / 4);
}

TEST(Batching, OtherShapesAndUnbatchableStepsRunApart) {
  Simulation sim(one_lane({{}}));
  for (const Step step : {Step{.batch_key = 1}, {.batch_key = 2}, {}, {}, {.batch_key = 1}}) {
    sim.send(step);
  }
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 4);
  EXPECT_EQ(sim.runs[0].rows, 2);
}

TEST(Batching, ABatchLeavesRoomForTheTightestRequestThatCouldArrive) {
  Simulation sim(one_lane({{}, {.slo = 25ms}}));
  sim.warm_up();
  sim.warm_up(kSecond);
  for (int i = 0; i < 2000; ++i) sim.send();
  EXPECT_EQ(attainment(sim.offer(5, 3s, kSecond), 25ms), 1);
}

TEST(Batching, ABatchKeepsTheDeadlineOfARequestThatCannotJoinIt) {
  Simulation sim(one_lane({{.slo = 100ms}}));
  sim.warm_up();
  sim.send({.rows = 25});
  sim.wait(1ms);
  sim.send();
  const RequestId other = sim.send({.batch_key = 1});
  sim.wait(60ms);
  for (int i = 0; i < 14; ++i) sim.send();
  sim.drain();
  EXPECT_LE(sim[other].latency(), 100ms);
}

TEST(Batching, OneOddRequestDoesNotShrinkEveryonesBatches) {
  Simulation sim(one_lane({{.slo = 50ms}, {}}));
  sim.work = by_elements;
  for (const uint64_t length : {16, 16, 16, 300}) {
    sim.send({.row_size = length});
    sim.drain();
  }
  sim.play({{{.step = {.model = kSecond, .batch_key = 0}}, 0, 64}}, 1s);
  EXPECT_EQ(std::ranges::max(sim.runs, {}, &Simulation::RunRecord::rows).rows, 32);
}

TEST(Batching, ABurstIsNotHeldBackForAsLongAsItKeepsComing) {
  Simulation sim(one_lane({{.slo = 10s}}), 256);
  sim.run_time = [](ModelId, uint32_t rows) { return 5ms + 1ms * rows; };
  for (const int rows : {1, 1, 1, 20, 20, 20, 21, 21, 21, 24, 24, 24}) {
    for (int i = 0; i < rows; ++i) sim.send();
    sim.drain();
  }
  sim.play({{{.step = {.batch_key = 0}}, 2000}}, 100ms);
  const Time start = sim.now();
  for (int i = 0; i < 23; ++i) sim.send();
  sim.wait(0s);
  EXPECT_EQ(sim.runs.back().started, start);
}

TEST(Batching, FreeLanesSplitABurst) {
  Simulation sim({.devices = {{.lanes = 4}}, .models = {{}}});
  for (int i = 0; i < 16; ++i) sim.send();
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 4);
  for (const auto& run : sim.runs) EXPECT_EQ(run.rows, 4);
}

TEST(Batching, OnAFlatCurveItWaitsForAnArrivalThatIsDueSoon) {
  Simulation sim(one_lane({{.slo = 100ms}}));
  sim.run_time = [](ModelId, uint32_t) { return 5ms; };
  sim.warm_up();
  for (int i = 0; i < 100; ++i) {
    sim.send();
    sim.wait(1ms);
  }
  sim.drain();
  sim.send();
  sim.send();
  sim.wait(1ms);
  sim.send();
  sim.drain();
  EXPECT_EQ(sim.runs.back().rows, 3);
}

TEST(Batching, ClientsThatWaitForTheirAnswersAreSeldomHeldForNobody) {
  Simulation sim(one_lane({{.slo = 100ms}}));
  sim.run_time = [](ModelId, uint32_t) { return 5ms; };
  sim.warm_up();
  sim.on_answer = [&, left = 3000](const Record&) mutable {
    if (left-- > 0) sim.send();
  };
  const Time start = sim.now();
  for (int i = 0; i < 3; ++i) sim.send();
  sim.drain();
  EXPECT_LT(sim.now() - start, 5s * 1.03);
}

TEST(Padding, CloseLengthsShareARunAndFarOnesDoNot) {
  Simulation sim(one_lane({{}}));
  sim.work = by_elements;
  for (int round = 0; round < 20; ++round) {
    for (const uint64_t length : {10, 500, 12, 490, 11})
      sim.send({.row_size = length, .batch_key = 0});
    sim.drain();
  }
  const auto last = std::span(sim.runs).last(2);
  EXPECT_EQ(std::pair(last[0].rows, last[0].row_size), std::pair(3U, 12UL));
  EXPECT_EQ(std::pair(last[1].rows, last[1].row_size), std::pair(2U, 500UL));
}

TEST(Padding, OnAFlatCurveEveryLengthSharesOneRun) {
  Simulation sim(one_lane({{}}));
  sim.run_time = [](ModelId, uint32_t) { return 5ms; };
  for (int round = 0; round < 20; ++round) {
    for (const uint64_t length : {10, 100, 12, 90}) sim.send({.row_size = length, .batch_key = 0});
    sim.drain();
  }
  EXPECT_EQ(sim.runs.back().rows, 4);
}

TEST(Padding, MembersPayByWhatTheyBrought) {
  Simulation sim(one_lane({{}}));
  const RequestId longer = sim.send({.row_size = 15, .batch_key = 0});
  const RequestId shorter = sim.send({.row_size = 10, .batch_key = 0}, {}, TenantId{1});
  sim.drain();
  EXPECT_EQ(sim[shorter].answer->device_time * 3, sim[longer].answer->device_time * 2);
}

TEST(Order, PriorityOrdersATenantsOwnRequestsAndNobodyElses) {
  Simulation sim(one_lane({{.slo = 10s}, {.slo = 1s}}));
  const RequestId low = sim.submit({.step = {.model = kSecond}, .priority = 2});
  std::vector<RequestId> high(20);
  for (RequestId& id : high) id = sim.submit({.priority = 0});
  const RequestId neighbour =
      sim.submit({.tenant = TenantId{1}, .step = {.model = kSecond}, .priority = 9});
  sim.drain();
  EXPECT_GT(sim[low].answered, sim[high.back()].answered);
  EXPECT_LT(sim[neighbour].answered, sim[high.back()].answered);
}

TEST(Order, UnderOverloadTheLowPriorityIsShed) {
  Simulation sim(one_lane({{.slo = 50ms}}));
  sim.warm_up();
  const auto answers = sim.play({{{.step = {.batch_key = 0}, .priority = 0}, 0.3 * kCapacity},
                                 {{.step = {.batch_key = 0}, .priority = 2}, 2 * kCapacity}},
                                10s);
  EXPECT_GE(attainment(answers[0], 50ms), 0.99);
  EXPECT_GE(count(answers[1], Outcome::kShed, 60ms), 0.99 * count(answers[1], Outcome::kShed));
}

TEST(Order, TheEarliestDeadlineGoesFirstAcrossModels) {
  Simulation sim(one_lane({{.slo = 1s}, {.slo = 50ms}}));
  const RequestId loose = sim.send();
  const RequestId tight = sim.send({.model = kSecond});
  sim.drain();
  EXPECT_LT(sim[tight].answered, sim[loose].answered);
}

TEST(Order, AModelWithNoSloIsNotStarvedByAFlood) {
  Simulation sim(one_lane({{.slo = 50ms}, {}}));
  sim.warm_up();
  for (int i = 0; i < 8; ++i) sim.send();
  const RequestId patient = sim.send({.model = kSecond});
  sim.offer(3 * kCapacity, 5s);
  EXPECT_EQ(sim[patient].answer->outcome, Outcome::kDone);
  EXPECT_LT(sim[patient].latency(), 1100ms);
}

TEST(Order, TheLateBacklogOfAQueueingModelDoesNotDelayAnother) {
  Simulation sim(one_lane({{.slo = 50ms, .shed = false}, {.slo = 50ms}}));
  sim.warm_up();
  sim.warm_up(kSecond);
  for (int i = 0; i < 2000; ++i) sim.send();
  sim.wait(100ms);
  EXPECT_EQ(attainment(sim.offer(5, 3s, kSecond), 50ms), 1);
}

// Keeps `clients` requests for each model in flight for six seconds, and counts its answers.
std::vector<int> closed_loop(Simulation& sim, int clients) {
  std::vector<int> answers(2);
  sim.on_answer = [&](const Record& record) {
    const Step step = record.arrived.step;
    ++answers[index_of(step.model)];
    sim.send(step);
  };
  for (int i = 0; i < clients; ++i) {
    sim.send({});
    sim.send({.model = kSecond});
  }
  sim.wait(6s);
  sim.on_answer = nullptr;
  return answers;
}

TEST(Order, TheBackgroundGetsItsShareWhileTheSlosHaveRoom) {
  Simulation sim(one_lane({{.slo = 10s}, {}}));
  sim.warm_up(kSecond);
  const std::vector<int> answers = closed_loop(sim, 2);
  EXPECT_GE(answers[0], 600);
  EXPECT_GE(answers[1], 350);
}

TEST(Order, AQueueingModelRecoversFromBeingLateOnce) {
  Simulation sim(one_lane({{.slo = 2s}, {.slo = 50ms, .shed = false}}));
  sim.run_time = [runs = 0](ModelId, uint32_t) mutable { return runs++ == 10 ? 150ms : 1ms; };
  EXPECT_GE(closed_loop(sim, 4)[1], 1500);
}

TEST(Order, ModelsWithNoSloTakeTurnsHoweverDeepOnesQueue) {
  Simulation sim(one_lane({{}, {}}));
  for (int i = 0; i < 2000; ++i) sim.send({});
  EXPECT_EQ(attainment(sim.offer(10, 3s, kSecond), 25ms), 1);
}

TEST(Order, ARetryKeepsItsPlaceUnderOverload) {
  Simulation sim(one_lane({{.slo = 50ms}}));
  sim.warm_up();
  sim.step_result = [retries = 12](const Step& step) mutable {
    if (step.batch_key || retries-- == 0) return StepResult{};
    return StepResult{.next = {{.is_retry = true}}};
  };
  const RequestId unlucky = sim.send({});
  sim.wait(1ms);
  sim.offer(2 * kCapacity, 2s);
  EXPECT_EQ(sim[unlucky].latency(), 13 * 5ms);
}

TEST(Shedding, HalfOfCapacityIsOnTimeAndNothingIsRefused) {
  Simulation sim(one_lane({{.slo = 50ms}}));
  const auto records = sim.offer(kCapacity / 2, 30s);
  EXPECT_GE(attainment(records, 50ms), 0.99);
  EXPECT_EQ(count(records, Outcome::kShed), 0);
}

TEST(Shedding, FullBatchesNearCapacityGiveUpOnNobody) {
  Simulation sim(one_lane({{.slo = 1s}}), 8);
  sim.warm_up();
  for (int burst = 0; burst < 100; ++burst) {
    for (int i = 0; i < 17; ++i) sim.send();
    sim.drain();
  }
  const auto by_arrival = [](const auto& run) { return run.start.steps.front().request; };
  EXPECT_TRUE(std::ranges::is_sorted(sim.runs, {}, by_arrival));
  EXPECT_EQ(attainment(sim.requests, 1s), 1);
}

TEST(Shedding, OverloadKeepsNineTenthsOfCapacityOnTimeAndRefusesTheRestEarly) {
  for (const double load : {1.2, 2.0, 10.0}) {
    SCOPED_TRACE(load);
    Simulation sim(one_lane({{.slo = 50ms}}));
    std::mt19937 random(static_cast<int>(load));
    sim.run_time = [&, usual = sim.run_time](ModelId model, uint32_t rows) {
      return scaled(usual(model, rows), std::uniform_real_distribution(0.9, 1.1)(random));
    };
    const auto records = sim.offer(load * kCapacity, 10s);
    EXPECT_GE(count(records, Outcome::kDone, 50ms) / 10, 0.9 * kCapacity);
    EXPECT_GE(count(records, Outcome::kDone, 50ms), 0.97 * count(records, Outcome::kDone));
    EXPECT_GE(count(records, Outcome::kShed, 50ms), 0.9 * count(records, Outcome::kShed));
  }
}

TEST(Shedding, ABurstIsRefusedAtOnceBeyondWhatTheSloCovers) {
  Simulation sim(one_lane({{.slo = 50ms}}));
  sim.warm_up();
  const auto first = static_cast<ptrdiff_t>(sim.requests.size());
  for (int i = 0; i < 200; ++i) sim.send();
  sim.drain();
  const std::vector burst(sim.requests.begin() + first, sim.requests.end());
  EXPECT_GE(count(burst, Outcome::kDone, 50ms), 15);
  EXPECT_GE(count(burst, Outcome::kShed, 0ms), 175);
}

TEST(Shedding, ADeviceThatWouldIdleRefusesNothingEvenWithAnImpossibleSlo) {
  Simulation sim(one_lane({{.slo = 1ms}}));
  for (int i = 0; i < 500; ++i) {
    sim.send();
    sim.drain();
  }
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 500);
}

TEST(Shedding, AHiccupUnderLightLoadMakesAnswersLateRatherThanRefused) {
  Simulation sim(one_lane({{.slo = 50ms}}));
  sim.warm_up();
  sim.run_time = [runs = 0](ModelId, uint32_t) mutable { return runs++ == 10 ? 200ms : 5ms; };
  const auto records = sim.offer(30, 5s);
  EXPECT_LT(attainment(records, 50ms), 1);
  EXPECT_EQ(attainment(records, 1s), 1);
}

TEST(Shedding, OneSlowRunDoesNotLockAModelOutOfABusyDevice) {
  Simulation sim(one_lane({{.slo = 50ms}, {.slo = 50ms}}));
  const auto usual = std::exchange(sim.run_time, [](ModelId, uint32_t) { return 2s; });
  sim.send({.model = kSecond, .batch_key = 0});
  sim.drain();
  sim.run_time = usual;
  std::vector<RequestId> later;
  for (int tick = 0; tick < 8000; ++tick) {
    if (tick % 50 == 0) {
      const RequestId id = sim.send({.model = kSecond, .batch_key = 0});
      if (tick >= 4000) later.push_back(id);
    }
    sim.send();
    sim.wait(1ms);
  }
  sim.drain();
  EXPECT_GT(std::ranges::count_if(
                later, [&](RequestId id) { return sim[id].answer->outcome == Outcome::kDone; }),
            8);
}

TEST(Shedding, WithNoSloOrWithQueueingOnlyTheQueueLimitRefuses) {
  for (const ModelSettings& model :
       {ModelSettings{.max_queue = 100}, {.slo = 10ms, .shed = false, .max_queue = 100}}) {
    Simulation sim(one_lane({model}));
    for (int i = 0; i < 150; ++i) sim.send();
    sim.drain();
    EXPECT_EQ(count(sim.requests, Outcome::kDone), 100);
    EXPECT_EQ(count(sim.requests, Outcome::kQueueFull, 0ms), 50);
  }
}

TEST(Shedding, QueuedBytesAreBoundedForEachTenant) {
  Simulation sim({.devices = {{}}, .models = {{}}, .max_queued = {100}, .tenants = {{}, {}}});
  for (int i = 0; i < 5; ++i) sim.send({.bytes = {30}});
  sim.send({.bytes = {30}}, {}, TenantId{1});
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kQueuedBytesFull), 2);
}

TEST(Timeouts, FireOnTimeWhileALongBatchRuns) {
  Simulation sim(one_lane({{}}));
  sim.run_time = [](ModelId, uint32_t) { return 90s; };
  const RequestId running = sim.send({}, 30s);
  sim.wait(1s);
  const RequestId queued = sim.send({}, 10s);
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kTimedOut), 2);
  EXPECT_EQ(sim[queued].latency(), 10s);
  EXPECT_EQ(sim[running].latency(), 30s);
  ASSERT_EQ(sim.runs.size(), 1);
  EXPECT_TRUE(sim.runs[0].cancelled);
}

TEST(Timeouts, UnderOverloadTheDeviceStillFinishesRequests) {
  Simulation sim(one_lane({{}}));
  for (int i = 0; i < 5000; ++i) {
    sim.send({.batch_key = 0}, 100ms);
    sim.wait(1ms);
  }
  sim.drain();
  EXPECT_GE(count(sim.requests, Outcome::kDone) / 5, 0.9 * kCapacity);
}

TEST(Timeouts, OneSlowRunDoesNotTimeAModelOutForGood) {
  Simulation sim(one_lane({{}, {}}));
  const auto usual = std::exchange(sim.run_time, [](ModelId, uint32_t) { return 500ms; });
  sim.send({.model = kSecond});
  sim.drain();
  sim.run_time = usual;
  for (int i = 0; i < 2000; ++i) sim.send({});
  sim.wait(1s);
  for (int i = 0; i < 50; ++i) {
    sim.send({.model = kSecond}, 200ms);
    sim.wait(100ms);
  }
  sim.drain();
  EXPECT_LE(count(sim.requests, Outcome::kTimedOut), 10);
}

TEST(Cancelling, DropsQueuedWorkAndSparesBatchMates) {
  Simulation sim(one_lane({{}}));
  const RequestId leaves = sim.send();
  const RequestId stays = sim.send();
  sim.wait(1ms);
  sim.tell(Cancelled{sim.send()});
  sim.tell(Cancelled{leaves});
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 1);
  EXPECT_FALSE(sim.runs[0].cancelled);
  EXPECT_EQ(sim[stays].answer->outcome, Outcome::kDone);
  EXPECT_EQ(count(sim.requests, Outcome::kCancelled), 2);
}

TEST(Steps, ARequestOfSeveralHasOneBillAndWaitsForItsReader) {
  Simulation sim(one_lane({{}, {}}));
  sim.step_result = [](const Step& step) {
    if (step.model == kSecond) return StepResult{};
    return StepResult{.next = {{.model = kSecond}, {.model = kSecond}}, .paused = true};
  };
  const RequestId id = sim.send();
  sim.drain();
  EXPECT_EQ(sim.runs.size(), 1);
  EXPECT_FALSE(sim[id].answer);
  sim.tell(Resumed{id});
  sim.drain();
  EXPECT_EQ(sim[id].answer->device_time, 15ms);
}

TEST(Settings, ANewSnapshotLoadsNewModelsAndAppliesNewLimits) {
  Simulation sim(one_lane({{}}));
  sim.tell(one_lane({{.max_queue = 1}, {}}));
  sim.send();
  sim.send();
  sim.send({.model = kSecond});
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 2);
  EXPECT_EQ(count(sim.requests, Outcome::kQueueFull), 1);
}

}  // namespace
}  // namespace rateio::pool::pool_test
