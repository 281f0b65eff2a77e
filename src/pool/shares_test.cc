// Tenants of one class on one device: shares, quotas, and who hurt whom.
#include "pool/simulation_test.h"

namespace rateio::pool::shares_test {
namespace {

constexpr TenantId kA{0};
constexpr TenantId kB{1};
constexpr TenantId kC{2};
constexpr ModelId kSecond{1};
constexpr Step kSmall{.batch_key = 0};

Configured sharing(std::vector<TenantSettings> tenants, std::vector<ModelSettings> models = {{}}) {
  return {.devices = {{}}, .models = std::move(models), .tenants = std::move(tenants)};
}

Arrived from(TenantId tenant, Step step = kSmall) { return {.tenant = tenant, .step = step}; }

double part_of_first(const std::vector<std::vector<Record>>& answers) {
  double total = 0;
  for (const auto& stream : answers) total += device_seconds(stream);
  return device_seconds(answers.front()) / total;
}

double count(const std::vector<Record>& records, Cause cause, Duration slo) {
  return static_cast<double>(std::ranges::count_if(records, [&](const Record& record) {
    const bool missed = record.answer->outcome != Outcome::kDone || record.latency() > slo;
    return missed && record.answer->cause == cause;
  }));
}

TEST(Shares, BackloggedTenantsGetDeviceTimeByShareWhateverTheirRequestSizes) {
  const Step large{.rows = 8, .batch_key = 0};
  for (const std::optional<Duration> slo : {std::optional<Duration>(), {50ms}, {10s}}) {
    for (const auto& [first, second] : {std::pair(kSmall, large), std::pair(large, kSmall)}) {
      SCOPED_TRACE(testing::Message() << slo.value_or(0s) << ", first has rows: " << first.rows);
      Simulation sim(sharing({{.share = 3}, {}}, {{.slo = slo}}));
      const auto answers = sim.play({{from(kA, first), 0, 64}, {from(kB, second), 0, 64}}, 10s);
      EXPECT_NEAR(part_of_first(answers), 0.75, 0.02);
    }
  }
}

TEST(Shares, AFewClientsThatWaitForTheirAnswersGetTheirShareToo) {
  for (const int clients : {1, 2, 4, 16}) {
    for (const std::optional<Duration> slo : {std::optional<Duration>(), {200ms}}) {
      SCOPED_TRACE(testing::Message() << clients << " clients, " << slo.value_or(0s));
      Simulation sim(sharing({{.share = 3}, {}}, {{.slo = slo}}));
      const auto answers = sim.play(
          {{from(kA), 0, clients}, {from(kB, {.rows = 8, .batch_key = 0}), 0, clients}}, 20s);
      EXPECT_NEAR(part_of_first(answers), 0.75, 0.03);
      EXPECT_GT(device_seconds(answers[0]) + device_seconds(answers[1]), 19);
    }
  }
}

TEST(Shares, TwoFloodsAreShedDownToTheirShares) {
  Simulation sim(sharing({{.share = 3}, {}}, {{.slo = 50ms}}));
  const auto answers = sim.play(
      {{from(kA, {.rows = 8, .batch_key = 0}), kCapacity / 4}, {from(kB), 2 * kCapacity}}, 20s);
  EXPECT_NEAR(part_of_first(answers), 0.75, 0.02);
}

TEST(Shares, AGuestThatFillsEveryRunGetsNoMoreThanItsShare) {
  Simulation sim(sharing({{}, {}, {}}, {{}, {}}));
  const auto answers =
      sim.play({{from(kA, {.model = kSecond}), 0, 8}, {from(kB), 0, 200}, {from(kC), 30}}, 20s);
  EXPECT_NEAR(device_seconds(answers[0]) / device_seconds(answers[1]), 1, 0.05);
}

TEST(Shares, AnUnusedShareIsLentAndEarnsNoCredit) {
  Simulation sim(sharing({{}, {.share = 9}}));
  EXPECT_GT(device_seconds(sim.play({{from(kA), 0, 64}}, 30s)[0]), 29.5);
  sim.wait(10ms);
  EXPECT_NEAR(part_of_first(sim.play({{from(kA, {}), 0, 8}, {from(kB, {}), 0, 8}}, 1s)), 0.1, 0.02);
}

TEST(Shares, ALongRunOnAnIdleDeviceLeavesNoDebt) {
  Simulation sim(sharing({{}, {}}, {{}, {}}));
  sim.run_time = [](ModelId model, uint32_t) { return model == kSecond ? 60s : Duration(5ms); };
  sim.submit(from(kA, {.model = kSecond}));
  sim.drain();
  EXPECT_NEAR(part_of_first(sim.play({{from(kA, {}), 0, 8}, {from(kB, {}), 0, 8}}, 1s)), 0.5, 0.02);
}

TEST(Shares, AFloodIsShedFromItsSenderAndTheDeviceStaysFull) {
  for (const double flood : {1.0, 2.0, 10.0}) {
    for (const double quiet : {0.02, 0.2, 0.4}) {
      SCOPED_TRACE(testing::Message() << quiet << " beside " << flood);
      Simulation sim(sharing({{}, {}}, {{.slo = 50ms}}));
      sim.warm_up();
      std::mt19937 random(static_cast<int>(flood));
      sim.run_time = [&, usual = sim.run_time](ModelId model, uint32_t rows) {
        return scaled(usual(model, rows), std::uniform_real_distribution(0.9, 1.1)(random));
      };
      const auto answers =
          sim.play({{from(kA), quiet * kCapacity}, {from(kB), flood * kCapacity}}, 20s);
      EXPECT_GE(attainment(answers[0], 50ms), 0.99);
      EXPECT_GE((count(answers[0], Outcome::kDone) + count(answers[1], Outcome::kDone, 50ms)) / 20,
                0.85 * kCapacity);
    }
  }
}

TEST(Shares, TenantsThatAskForAlmostNothingTakeNoShareFromTheOthers) {
  Simulation sim(sharing(std::vector<TenantSettings>(22), {{.slo = 50ms}}));
  sim.warm_up();
  std::vector<Simulation::Stream> streams{{from(kA), 0.2 * kCapacity}, {from(kB), 2 * kCapacity}};
  for (uint32_t tenant = 2; tenant < 22; ++tenant) streams.push_back({from(TenantId{tenant}), 1});
  EXPECT_GE(attainment(sim.play(streams, 10s)[0], 50ms), 0.99);
}

TEST(Shares, ATenantKeepsItsSloBesideRequestsOfAnySizeForTheSameModel) {
  for (const uint32_t lanes : {1, 4}) {
    for (const Step& huge : {Step{.row_size = 256, .batch_key = 1},
                             {.rows = 16, .row_size = 256},
                             {.rows = 64, .row_size = 512}}) {
      SCOPED_TRACE(testing::Message() << huge.rows << " rows on " << lanes << " lanes");
      Simulation sim({.devices = {{lanes}}, .models = {{.slo = 50ms}}, .tenants = {{}, {}}});
      sim.work = by_elements;
      const Simulation::Stream quiet{from(kA, {.row_size = 16, .batch_key = 0}),
                                     0.15 * lanes * kCapacity};
      sim.play({quiet}, 1s);
      EXPECT_GE(attainment(sim.play({quiet, {from(kB, huge), 0, 16}}, 10s)[0], 50ms), 0.99);
    }
  }
}

TEST(Shares, ATenantWhoseInputFailedARunIsKeptOutOfOthersRunsForAWhile) {
  Simulation sim(sharing({{}, {}}));
  const auto runs_for_one_each = [&] {
    const size_t before = sim.runs.size();
    sim.submit(from(kA));
    sim.submit(from(kB));
    sim.drain();
    return sim.runs.size() - before;
  };
  sim.step_result = [](const Step& step) { return StepResult{.failed = !step.batch_key}; };
  EXPECT_EQ(runs_for_one_each(), 1);
  sim.submit(from(kB, {}));
  sim.drain();
  EXPECT_EQ(runs_for_one_each(), 2);
  sim.wait(10s);
  EXPECT_EQ(runs_for_one_each(), 1);
}

TEST(Shares, ATenantKeepsItsSloBesideAnothersBacklogOnAnotherModel) {
  Simulation sim(sharing({{}, {}}, {{.slo = 50ms}, {}}));
  const auto answers = sim.play(
      {{from(kA), 0.3 * kCapacity}, {from(kB, {.model = kSecond, .batch_key = 0}), 0, 500}}, 20s);
  EXPECT_GE(attainment(answers[0], 50ms), 0.99);
  EXPECT_GT(device_seconds(answers[1]), 10);
}

TEST(Shares, ATightSloAboveItsShareGoesBeforeALooseOneWhenThereIsRoomForBoth) {
  Simulation sim(sharing({{}, {.share = 3}}, {{.slo = 50ms}, {.slo = 2s}}));
  sim.warm_up();
  sim.warm_up(kSecond);
  std::vector<Record> tight;
  for (int burst = 0; burst < 10; ++burst) {
    for (int i = 0; i < 40; ++i) sim.submit(from(kB, {.model = kSecond}));
    std::ranges::move(sim.play({{from(kA), 0.4 * kCapacity}}, 1s)[0], std::back_inserter(tight));
  }
  EXPECT_GE(attainment(tight, 50ms), 0.98);
}

TEST(Shares, OneTenantsFullQueueRefusesNobodyElse) {
  Simulation sim(sharing({{}, {}}, {{.max_queue = 10}}));
  for (int i = 0; i < 20; ++i) sim.submit(from(kA));
  const RequestId other = sim.submit(from(kB));
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kQueueFull), 10);
  EXPECT_EQ(sim[other].answer->outcome, Outcome::kDone);
}

TEST(Quotas, TheRateAllowsABurstAndSaysWhenToRetry) {
  Simulation sim(sharing({{.quota = {.requests_per_second = 10, .burst = 5}}, {}}));
  for (int i = 0; i < 8; ++i) sim.submit(from(kA));
  for (int i = 0; i < 8; ++i) sim.submit(from(kB));
  sim.wait(0s);
  EXPECT_EQ(count(sim.requests, Outcome::kOverRateQuota), 3);
  sim.wait(sim[RequestId{7}].answer->retry_after - 1ms);
  const RequestId early = sim.submit(from(kA));
  sim.wait(1ms);
  const RequestId punctual = sim.submit(from(kA));
  sim.drain();
  EXPECT_EQ(sim[early].answer->outcome, Outcome::kOverRateQuota);
  EXPECT_EQ(sim[punctual].answer->outcome, Outcome::kDone);
  EXPECT_NEAR(count(sim.play({{from(kA), 200}}, 20s)[0], Outcome::kDone), 200, 5);
}

TEST(Quotas, DeviceTimeHoldsOnAnIdleDeviceOverAnyTenSeconds) {
  Simulation sim(sharing({{.quota = {.device_time = 0.2}}}));
  const auto answers = sim.play({{from(kA, {}), 400}}, 60s)[0];
  EXPECT_NEAR(device_seconds(answers), 12, 0.3);
  for (const auto& first : sim.runs) {
    const auto within = [&](const auto& run) {
      return run.started >= first.started && run.started < first.started + 9800ms;
    };
    ASSERT_LE(std::ranges::count_if(sim.runs, within) * 5ms, 2010ms);
  }
}

TEST(Quotas, WorkThatWasAdmittedBeforeItsCostWasKnownWaitsForTheQuota) {
  Simulation sim(sharing({{.quota = {.device_time = 0.1}}}));
  for (int i = 0; i < 500; ++i) sim.submit(from(kA, {}));
  sim.wait(9s);
  EXPECT_EQ(sim.charged[kA], 1s);
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 500);
}

TEST(Quotas, HeldWorkIsRefusedRatherThanWaitedForOnceTheServerDrains) {
  Simulation sim(sharing({{.quota = {.device_time = 0.1}}, {}}));
  for (int i = 0; i < 500; ++i) sim.submit(from(kA, {}));
  sim.wait(500ms);
  const RequestId other = sim.submit(from(kB));
  sim.tell(Draining{});
  sim.wait(600ms);
  EXPECT_EQ(count(sim.requests, Outcome::kDone), 201);
  EXPECT_EQ(count(sim.requests, Outcome::kOverDeviceTimeQuota), 300);
  EXPECT_EQ(sim[other].answer->outcome, Outcome::kDone);
}

TEST(Quotas, ARunLongerThanTheBudgetIsPaidOffInFull) {
  Simulation sim(sharing({{.quota = {.device_time = 0.1}}}));
  sim.run_time = [](ModelId, uint32_t) { return 5s; };
  sim.submit(from(kA));
  sim.drain();
  const RequestId refused = sim.submit(from(kA));
  sim.drain();
  ASSERT_EQ(sim[refused].answer->outcome, Outcome::kOverDeviceTimeQuota);
  EXPECT_EQ(sim[refused].answer->retry_after, 50s);
  sim.wait(49s);
  const RequestId early = sim.submit(from(kA));
  sim.wait(1s);
  const RequestId punctual = sim.submit(from(kA));
  sim.drain();
  EXPECT_EQ(sim[early].answer->outcome, Outcome::kOverDeviceTimeQuota);
  EXPECT_EQ(sim[punctual].answer->outcome, Outcome::kDone);
}

TEST(Quotas, QueuedBytesCountEveryClass) {
  Simulation sim(sharing({{.quota = {.queued = Bytes{100}}}}));
  for (const Class each : kClasses) sim.submit({.step = {.bytes = {40}}, .asked_class = each});
  sim.drain();
  EXPECT_EQ(count(sim.requests, Outcome::kOverQueuedQuota), 1);
}

TEST(Blame, WaitingGoesToWhoeverHeldTheDevice) {
  Simulation sim(sharing({{}, {}, {}}));
  sim.submit(from(kA, {.rows = 3, .batch_key = 0}));
  sim.submit(from(kB, {.rows = 1, .batch_key = 0}));
  sim.wait(2200us);
  sim.submit(from(kC, {}));
  sim.submit(from(kC, {}));
  sim.drain();
  using Waited = decltype(sim.waited);
  EXPECT_EQ(sim.waited, (Waited{{{kC, kA}, 15ms}, {{kC, kB}, 5ms}, {{kC, kC}, 5ms}}));
}

TEST(Blame, AmongManyTenantsItIsSampledAndStillAddsUp) {
  Simulation sim(sharing(std::vector<TenantSettings>(300)));
  for (uint32_t i = 0; i < 3000; ++i) sim.submit(from(TenantId{i % 300}));
  sim.drain();
  double blamed = 0;
  double waited = 0;
  for (const auto& [pair, time] : sim.waited) blamed += to_seconds(time);
  for (const auto& run : sim.runs)
    waited += run.rows * to_seconds(run.started - sim.runs[0].started);
  EXPECT_NEAR(blamed / waited, 1, 0.1);
}

TEST(Blame, AFloodsMissesAreItsOwn) {
  Simulation sim(sharing({{}, {}}, {{.slo = 50ms}}));
  sim.warm_up();
  const auto flood = sim.play({{from(kA), 50}, {from(kB), 3 * kCapacity}}, 10s)[1];
  EXPECT_GE(count(flood, Cause::kOwnLoad, 50ms), 0.97 * count(flood, Outcome::kShed));
}

TEST(Blame, ATenantThatWouldFitAloneBlamesItsNeighbour) {
  Simulation sim(sharing({{}, {}}, {{.slo = 50ms}}));
  sim.warm_up();
  const auto answers = sim.play({{from(kA), 0.7 * kCapacity}, {from(kB), 3 * kCapacity}}, 10s)[0];
  ASSERT_GT(count(answers, Outcome::kShed), 100);
  EXPECT_GE(count(answers, Cause::kNeighbour, 50ms), 0.9 * count(answers, Outcome::kShed));
}

TEST(Blame, EachLateAnswerHasItsCause) {
  Simulation sim(sharing({{}, {}}, {{.slo = 50ms, .shed = false}, {.interruptible = false}}));
  // The first run takes 200 ms, and the last request is the one that is late.
  const auto cause = [&](const std::vector<Arrived>& arrivals) {
    sim.run_time = [runs = 0](ModelId, uint32_t) mutable { return runs++ == 0 ? 200ms : 5ms; };
    RequestId last{};
    for (const Arrived& arrival : arrivals) {
      last = sim.submit(arrival);
      sim.wait(1ms);
    }
    sim.drain();
    sim.warm_up();
    return sim[last].answer->cause;
  };
  EXPECT_EQ(cause({from(kA)}), Cause::kColdLoad);
  EXPECT_EQ(cause({from(kA)}), Cause::kSlowRun);
  EXPECT_EQ(cause({from(kB, {.model = kSecond}), from(kA)}), Cause::kNeighbour);
  EXPECT_EQ(cause({from(kA, {.model = kSecond}), from(kA)}), Cause::kOwnLoad);
}

}  // namespace
}  // namespace rateio::pool::shares_test
