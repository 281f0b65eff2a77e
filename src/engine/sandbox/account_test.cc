// What the server makes of a worker's words and of its silence, on a simulated clock.
#include "engine/sandbox/account.h"

#include <gmock/gmock.h>

#include "engine/sandbox/protocol.h"
#include "engine/sandbox/vetting.h"

namespace rateio::engine::sandbox::account_test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Optional;

constexpr uint32_t kBatchSeat = pool::kOnlineSeats;
constexpr LaneId kCard{2};

std::vector<TensorSpec> specs() { return {{"y", DataType::kUint8, {kDynamic}}}; }

Tensor output(Shape shape = {3}) {
  return {"y", DataType::kUint8, std::move(shape), Buffer::copy_of("abc")};
}

LoadReport loaded(DeviceId device = {}) {
  return {.device = device, .served = ServedModel{.signature = {.outputs = specs()}}};
}

class Watched : public testing::Test {
 protected:
  Watched() {
    for (const DeviceId device : {DeviceId{0}, DeviceId{1}}) {
      account.open(LoadOrder{.device = device}, time);
      LoadReport report = loaded(device);
      EXPECT_TRUE(account.close(report, time, vitals.cpu));
    }
  }

  RunId start(uint32_t seat = 0, LaneId lane = {}) {
    account.open(RunOrder{.run = RunId{++runs}, .lane = lane, .seat = seat}, time);
    return RunId{runs};
  }

  // Time passes in which the process keeps that many cores busy. Returns why it was killed.
  std::optional<std::string> pass(Duration duration, double cores, bool answers = true) {
    for (const Time end = time + duration; time < end;) {
      const Duration step = std::min<Duration>(20ms, end - time);
      time += step;
      vitals.cpu += scaled(step, cores);
      if (auto reason = account.examine(vitals, time)) return reason;
      if (account.wants_ping() && answers) std::ignore = account.close_ping();
    }
    return std::nullopt;
  }

  RunReport finish(RunId run, Duration claimed) {
    RunReport report{.run = run, .took = claimed, .device_time = claimed};
    account.close(report, time, vitals.cpu);
    return report;
  }

  Time time;
  Vitals vitals;
  uint64_t runs = 0;
  Account account{{.devices = {{.lanes = {{}, {}}}, {.cuda_index = 0, .lanes = {{}}}},
                   .memory = mebibytes(100),
                   .threads = 10},
                  {.hang_limit = 10s, .run_limit = 60s, .load_limit = 30s},
                  time,
                  {}};
};

TEST_F(Watched, BillsAnHonestWorkerWhatItSays) {
  const RunId paused = start(kBatchSeat);
  for (int i = 0; i < 1000; ++i) {
    const RunId online = start();
    ASSERT_EQ(pass(5100us, 1), std::nullopt);
    ASSERT_EQ(finish(online, 5ms).device_time, 5ms);
    ASSERT_EQ(pass(1ms, 1), std::nullopt);
  }
  const RunReport report = finish(paused, 1s);
  EXPECT_EQ(report.device_time, 1s);
  EXPECT_EQ(report.paused, 5100ms);
}

TEST_F(Watched, BillsAWorkerThatClaimsNothingForWhatItUsed) {
  // A run that is kept open only puts the bill off.
  const RunId cover = start(kBatchSeat);
  Duration billed{};
  for (int i = 0; i < 100; ++i) {
    const RunId run = start();
    pass(50ms, 1);
    billed += finish(run, -1h).device_time;
  }
  billed += finish(cover, {}).device_time;
  EXPECT_GT(billed, 4900ms);
  EXPECT_LE(billed, 5s);
}

TEST_F(Watched, BillsNoMoreThanTheKernelCounted) {
  const RunId run = start();
  pass(1s, 0.25);
  const RunReport report = finish(run, Duration::max());
  EXPECT_EQ(report.device_time, 250ms);
  EXPECT_EQ(report.took, 1s);
}

TEST_F(Watched, BillsARunOnACardForAsLongAsItWasOpen) {
  const RunId run = start(0, kCard);
  pass(30ms, 1);
  EXPECT_EQ(finish(run, {}).device_time, 30ms);
}

TEST_F(Watched, AcceptsOnlyAnswersThatAreDue) {
  const RunId run = start();
  EXPECT_FALSE(account.expect(RunId{99}));
  EXPECT_TRUE(account.expect(run));
  finish(run, {});
  EXPECT_FALSE(account.expect(run));
  LoadReport again = loaded();
  EXPECT_FALSE(account.close(again, time, {}));
  EXPECT_FALSE(account.close(UnloadReport{}, time, {}));
  EXPECT_FALSE(account.close_ping());
}

TEST_F(Watched, LetsAPausedRunWaitEvenOnceCancelled) {
  const RunId idle = start(kBatchSeat);
  const RunId overtaken = start();
  account.open(YieldOrder{overtaken}, time);
  account.open(CancelOrder{idle, {}, kBatchSeat}, time);
  EXPECT_EQ(pass(5min, 0.003), std::nullopt);
  // Nor is it blamed for the tenant's own online work.
  for (int i = 0; i < 10; ++i) {
    const RunId online = start(1);
    ASSERT_EQ(pass(30s, 1), std::nullopt);
    finish(online, 30s);
  }
}

TEST_F(Watched, EndsARunThatIgnoresItsCancellation) {
  account.open(CancelOrder{RunId{1}}, time);
  start();
  EXPECT_EQ(pass(9s, 1), std::nullopt);
  EXPECT_THAT(pass(2s, 1), Optional(HasSubstr("cancelled run for more than 10")));
}

TEST_F(Watched, EndsALowRunThatIgnoresItsCancellationByItsCpuTime) {
  account.open(CancelOrder{start(kBatchSeat), {}, kBatchSeat}, time);
  EXPECT_EQ(pass(19s, 0.5), std::nullopt);
  EXPECT_THAT(pass(3s, 0.5), Optional(HasSubstr("cancelled run")));
}

TEST_F(Watched, EndsALowRunThatSpinsForEver) {
  start(kBatchSeat);
  EXPECT_EQ(pass(59s, 1), std::nullopt);
  EXPECT_THAT(pass(3s, 1), Optional(HasSubstr("sandbox.run_limit")));
}

TEST_F(Watched, EndsALowRunThatSleepsForEver) {
  start(kBatchSeat);
  vitals.asleep = true;
  EXPECT_THAT(pass(61s, 0), Optional(HasSubstr("sandbox.run_limit")));
}

TEST_F(Watched, EndsALoadThatIgnoresItsCancellation) {
  account.open(LoadOrder{}, time);
  EXPECT_EQ(pass(20s, 1), std::nullopt);
  account.open(CancelLoadOrder{}, time);
  EXPECT_THAT(pass(11s, 1), Optional(HasSubstr("cancelled load")));
}

TEST_F(Watched, EndsASilentWorkerButNotForTheServersOwnSleep) {
  start();
  EXPECT_EQ(pass(2s, 0, false), std::nullopt);
  time += 1h;
  EXPECT_EQ(pass(2s, 0, false), std::nullopt);
  EXPECT_THAT(pass(10s, 0, false), Optional(HasSubstr("did not answer")));
}

TEST_F(Watched, EndsAWorkerThatBurnsTheCpuWithNoRun) {
  EXPECT_THAT(pass(11s, 1), Optional(HasSubstr("outside its runs")));
}

TEST_F(Watched, AllowsMoreMemoryOnlyWhileAModelLoads) {
  account.open_load({}, mebibytes(50), time);
  vitals.memory = mebibytes(250);
  EXPECT_EQ(pass(1s, 0), std::nullopt);
  LoadReport report = loaded();
  ASSERT_TRUE(account.close(report, time, {}));
  EXPECT_THAT(pass(1s, 0), Optional(HasSubstr("250 MiB of memory, over its limit of 100 MiB")));
}

TEST_F(Watched, ReportsEveryOpenOrderOfALostWorker) {
  start(kBatchSeat);
  const RunId online = start();
  account.open(LoadOrder{.weights = WeightsId{1}}, time);
  account.open(UnloadOrder{.device = DeviceId{1}}, time);
  pass(1s, 1);
  const std::vector<Report> reports = account.abandon({Code::kUnavailable}, time, vitals.cpu);
  ASSERT_EQ(reports.size(), 4);
  EXPECT_FALSE(std::get<LoadReport>(reports[0]).served);
  EXPECT_EQ(std::get<UnloadReport>(reports[1]).device, DeviceId{1});
  const auto& first = std::get<RunReport>(reports[2]);
  EXPECT_EQ(first.run, online);
  EXPECT_EQ(first.mishap, RunReport::Mishap::kWorkerLost);
  EXPECT_EQ(first.device_time + std::get<RunReport>(reports[3]).device_time, 1s);
}

TEST(Vetting, RefusesAnswersThatAreNotTheModels) {
  const auto vetted = [](std::vector<backend::Tensors> members) {
    RunReport report{.outputs = std::move(members)};
    return vet(report, specs(), 1).transform([&] { return report.outputs.has_value(); });
  };
  EXPECT_EQ(vetted({{output()}}), true);
  EXPECT_EQ(vetted({{output({4})}}), false);
  EXPECT_EQ(vetted({{output({-3})}}), false);
  EXPECT_FALSE(vetted({{output()}, {output()}}));
  EXPECT_FALSE(vetted({{}}));
  EXPECT_FALSE(vetted({{{"y", DataType{99}}}}));
}

TEST(Vetting, KeepsAnErrorAsBoundedTextWithAPlainCode) {
  RunReport report{.outputs = std::unexpected(Error{Code::kOverQuota, std::string(9000, '\n'), 1h}),
                   .mishap = RunReport::Mishap::kNotLoaded};
  ASSERT_TRUE(vet(report, specs(), 1));
  EXPECT_EQ(report.mishap, RunReport::Mishap::kNone);
  EXPECT_EQ(report.outputs.error().code, Code::kInternal);
  EXPECT_EQ(report.outputs.error().retry_after, 0s);
  EXPECT_LT(report.outputs.error().message.size(), 9000);
  EXPECT_FALSE(report.outputs.error().message.contains('\n'));
}

TEST(Vetting, RefusesAModelThatCannotBe) {
  const auto vetted = [](const std::function<void(ServedModel&)>& change) {
    LoadReport report = loaded();
    change(*report.served);
    return vet(report, {}, mebibytes(1)).has_value();
  };
  EXPECT_TRUE(vetted([](ServedModel&) {}));
  EXPECT_FALSE(vetted([](ServedModel& model) { model.max_batch = 0; }));
  EXPECT_FALSE(vetted([](ServedModel& model) { model.padding.emplace(); }));
  EXPECT_FALSE(vetted([](ServedModel& model) { model.signature.outputs[0].type = DataType{99}; }));
  EXPECT_FALSE(vetted([](ServedModel& model) { model.signature.outputs[0].shape = {-2}; }));
}

TEST(Protocol, CarriesAReportAndSurvivesAnyDamageToIt) {
  const Encoded encoded = encode(FromWorker(
      RunReport{.run = RunId{7}, .outputs = std::vector<backend::Tensors>{{output(), output()}}}));
  const Buffer tensors = Buffer::copy_of("abc" + std::string(kAlignment - 3, '-') + "def");
  FromWorker message;
  ASSERT_TRUE(decode(encoded.head, tensors, message));
  const auto& report = std::get<RunReport>(std::get<Report>(message));
  EXPECT_EQ(report.run, RunId{7});
  EXPECT_EQ(report.outputs->at(0).at(1).data.view(), "def");
  EXPECT_FALSE(decode(encoded.head, tensors.slice(0, kAlignment), message));
  EXPECT_FALSE(decode(encode(FromWorker(Ping())).head, tensors, message));
  size_t refused = 0;
  for (size_t i = 0; i < encoded.head.size(); ++i) {
    EXPECT_FALSE(decode(encoded.head.substr(0, i), tensors, message));
    std::string damaged = encoded.head;
    damaged[i] = '\xff';
    refused += !decode(damaged, tensors, message);
  }
  // Every byte of the eight lengths, at least.
  EXPECT_GE(refused, 8 * sizeof(size_t));
}

}  // namespace
}  // namespace rateio::engine::sandbox::account_test
