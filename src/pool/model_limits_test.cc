#include "pool/simulation_test.h"

namespace rateio::pool::model_limits_test {
namespace {

// Each run takes 5 ms.
Configured on_lanes(uint32_t lanes, ModelSettings model = {}) {
  return {.devices = {{.lanes = lanes}}, .models = {std::move(model)}};
}

TEST(QueueTerms, ATimeoutCoversTheWaitAndNotTheRun) {
  Simulation sim(on_lanes(1));
  sim.warm_up();
  const RequestId first = sim.submit({.queue = {.longest_wait = 2ms}});
  const RequestId second = sim.submit({.queue = {.longest_wait = 2ms}});
  sim.drain();
  EXPECT_EQ(sim[first].answer->outcome, Outcome::kDone);
  EXPECT_EQ(sim[second].answer->outcome, Outcome::kTimedOut);
  EXPECT_EQ(sim[second].latency(), 2ms);
}

TEST(QueueTerms, ADelayedRequestGoesBehindThoseThatCameLater) {
  Simulation sim(on_lanes(1));
  sim.warm_up();
  sim.send({});
  const RequestId delayed = sim.submit({.queue = {.longest_wait = 2ms, .goes_behind = true}});
  sim.wait(3ms);
  const RequestId later = sim.send({});
  sim.drain();
  EXPECT_EQ(sim[delayed].answer->outcome, Outcome::kDone);
  EXPECT_LT(sim[later].answered, sim[delayed].answered);
}

TEST(QueueTerms, AWaitForALoadTimesNothingOut) {
  Simulation sim(on_lanes(1, {.load = ModelSettings::Load::kOnDemand}));
  sim.load_time = [](const LoadModel&) { return 1s; };
  const RequestId id = sim.submit({.queue = {.longest_wait = 2ms}});
  sim.drain();
  EXPECT_EQ(sim[id].answer->outcome, Outcome::kDone);
}

TEST(QueueTerms, EachPriorityHasItsOwnLength) {
  Simulation sim(on_lanes(1));
  sim.warm_up();
  std::vector<RequestId> ids;
  for (const uint8_t priority : {2, 2, 0, 0, 2}) {
    ids.push_back(sim.submit({.priority = priority, .queue = {.most_of_its_level = 2}}));
  }
  sim.drain();
  for (const RequestId id : ids) {
    EXPECT_EQ(sim[id].answer->outcome, id == ids.back() ? Outcome::kQueueFull : Outcome::kDone);
  }
}

TEST(MostCores, LeavesTheOtherLanesFree) {
  Simulation sim(on_lanes(4, {.most_cores = 2}));
  sim.warm_up();
  RequestId last{};
  for (int i = 0; i < 4; ++i) last = sim.send({});
  sim.drain();
  EXPECT_EQ(sim[last].latency(), 10ms);
}

TEST(MostCores, LanesThatAModelCannotUseDoNotSplitItsBatches) {
  Simulation sim(on_lanes(8, {.most_cores = 2}));
  for (int i = 0; i < 16; ++i) sim.send();
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 2);
  EXPECT_EQ(sim.runs[0].rows, 8);
}

TEST(MostCores, AModelIsOverloadedAtItsLimitThoughTheDeviceIsNot) {
  Simulation sim(on_lanes(16, {.slo = 100ms, .most_cores = 1}));
  sim.warm_up();
  const std::vector<Simulation::Record> sent = sim.offer(2 * kCapacity, 2s);
  EXPECT_GT(attainment(sent, 100ms), 0.4);
  for (const Simulation::Record& each : sent) EXPECT_LT(each.latency(), 300ms);
}

TEST(MostCores, DoesNotLetBatchWorkHoldOnlineWorkUp) {
  Simulation sim(on_lanes(2, {.most_cores = 1}));
  sim.warm_up();
  sim.submit({.step = {.rows = 100}, .asked_class = Class::kBatch});
  sim.wait(1ms);
  const RequestId online = sim.send({});
  sim.drain();
  EXPECT_EQ(sim[online].latency(), 5ms);
}

}  // namespace
}  // namespace rateio::pool::model_limits_test
