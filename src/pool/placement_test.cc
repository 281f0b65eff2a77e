// Several devices.
#include "pool/simulation_test.h"

namespace rateio::pool::placement_test {
namespace {

constexpr DeviceId kFirst{0};
constexpr DeviceId kSecond{1};
constexpr Arrived kRequest{.step = {.batch_key = 0}};

size_t runs_on(const Simulation& sim, DeviceId device, size_t from = 0) {
  return std::ranges::count(std::span(sim.runs).subspan(from), device,
                            [](const auto& run) { return run.start.device; });
}

TEST(Placement, ModelsStartWithOneCopyEachAndAreSpread) {
  Simulation sim({.devices = {{}, {}}, .models = {{}, {}, {}, {}}});
  sim.play({{kRequest, 10}}, 10s);
  EXPECT_EQ(sim.loaded.size(), 4);
  EXPECT_EQ(std::ranges::count(sim.loaded, kSecond, &LoadModel::device), 2);
}

TEST(Placement, AHotModelGetsACopyOnAFreeDevice) {
  Simulation sim({.devices = {{}, {}}, .models = {{.slo = 50ms}}});
  const auto answers = sim.play({{kRequest, 1.3 * kCapacity}}, 20s)[0];
  EXPECT_EQ(sim.loaded.size(), 2);
  EXPECT_GE(attainment(answers, 50ms), 0.98);
}

TEST(Placement, AModelGetsNoCopyWhereItMayNotRun) {
  Simulation sim({.devices = {{}, {}}, .models = {{.devices = {kSecond}}}});
  sim.play({{kRequest, 0, 99}}, 5s);
  EXPECT_EQ(sim.loaded.size(), 1);
}

TEST(Placement, AFailedLoadMovesToTheNextDeviceAndIsNotTriedAgain) {
  Simulation sim({.devices = {{}, {}}, .models = {}});
  sim.loads = [](const LoadModel& load) { return load.device == kSecond; };
  sim.tell(Configured{.devices = {{}, {}}, .models = {{}}});
  EXPECT_EQ(attainment(sim.play({{kRequest, 0, 99}}, 5s)[0], 1s), 1);
  EXPECT_EQ(sim.loaded.size(), 2);
}

TEST(Placement, WorkMovesOffALostDeviceUntilNoneIsLeft) {
  Simulation sim({.devices = {{}, {}}, .models = {{}}});
  const RequestId moved = sim.send();
  sim.wait(1ms);
  sim.tell(DeviceLost{kFirst});
  sim.drain();
  EXPECT_EQ(sim[moved].answer->outcome, Outcome::kDone);
  const RequestId stranded = sim.send();
  sim.tell(DeviceLost{kSecond});
  EXPECT_EQ(sim[stranded].answer->outcome, Outcome::kUnavailable);
}

TEST(Routing, AStepGoesWhereItWillFinishFirstAndASlowDeviceHelpsWithABacklog) {
  Simulation sim({.devices = {{}, {}}, .models = {{}}});
  sim.work = [](const auto& run) { return run.start.device == kFirst ? 50ms : 5ms; };
  sim.play({{{}, 0, 40}}, 5s);
  EXPECT_GT(runs_on(sim, kFirst), 90);
  const size_t before = sim.runs.size();
  const auto answers = sim.play({{{}, 50}}, 10s)[0];
  EXPECT_EQ(runs_on(sim, kFirst, before), 0);
  EXPECT_EQ(attainment(answers, 30ms), 1);
}

TEST(Routing, LowerWorkDoesNotWaitForAQuickDeviceThatOnlineWorkFills) {
  Simulation sim({.devices = {{}, {}}, .models = {{}, {.devices = {kSecond}}}});
  sim.work = [](const auto& run) { return run.start.device == kFirst ? 50ms : 5ms; };
  sim.play({{{}, 0, 40}}, 5s);
  const auto answers =
      sim.play({{{.asked_class = Class::kBatch}, 0, 1}, {{.step = {ModelId{1}}}, 0, 4}}, 5s)[0];
  EXPECT_GT(answers.size(), 40);
}

TEST(Routing, ModelsThatShareManyBusyCardsKeepTheirBatchesAndTheirSlos) {
  Configured settings{.devices = std::vector<DeviceSettings>(8, {.is_card = true})};
  // An idle tenant on each card has every model preloaded there.
  for (uint32_t card = 0; card < settings.devices.size(); ++card) {
    settings.tenants.push_back({.devices = {DeviceId{card}}});
  }
  std::vector<Simulation::Stream> streams;
  for (const Duration slo : {60ms, 70ms, 80ms, 110ms, 150ms, 400ms}) {
    const ModelId model{static_cast<uint32_t>(settings.models.size())};
    settings.models.push_back({.slo = slo});
    // Together, three quarters of what batches of 32 can do.
    streams.push_back({{.step = {.model = model, .batch_key = 0}}, 32 / 0.021});
  }
  Simulation sim(settings);
  sim.run_time = [](ModelId, uint32_t rows) { return 5ms + 500us * rows; };
  sim.wait(5s);
  sim.play(streams, 1500ms);
  const auto answers = sim.play(streams, 1s);
  for (size_t model = 0; model < answers.size(); ++model) {
    EXPECT_GE(attainment(answers[model], settings.models[model].slo.value()), 0.98) << model;
  }
}

TEST(Dedicated, ATenantHasItsDeviceToItselfAndDisturbsNobodysShares) {
  Simulation sim({.devices = {{}, {}},
                  .models = {{}},
                  .tenants = {{.share = 0.01, .devices = {kSecond}},
                              {.share = 3, .devices = {kFirst}},
                              {.devices = {kFirst}}}});
  const auto answers =
      sim.play({{{}, 0, 1}, {{.tenant = TenantId{1}}, 0, 9}, {{.tenant = TenantId{2}}, 0, 9}}, 10s);
  EXPECT_EQ(attainment(answers[0], 5ms), 1);
  EXPECT_NEAR(device_seconds(answers[1]), 7.5, 0.1);
  EXPECT_FALSE(sim.waited.contains({TenantId{1}, TenantId{0}}));
}

}  // namespace
}  // namespace rateio::pool::placement_test
