// Copies that are processes: they have so many runs at once, change in size, and crash.
#include "pool/simulation_test.h"

namespace rateio::pool::instances_test {
namespace {

constexpr ModelId kModel{};
constexpr DeviceId kDevice{};

TEST(Instances, LimitTheRunsAtOnceAndLowerClassesHaveTheirOwn) {
  Simulation sim;
  sim.instances = 2;
  sim.tell(Configured{.devices = {{.lanes = 4}}, .models = {{}}});
  sim.wait(1s);
  const RequestId lower = sim.submit({.asked_class = Class::kBatch});
  const std::array online{sim.submit({}), sim.submit({}), sim.submit({})};
  sim.drain();
  EXPECT_EQ(sim[online[0]].latency(), sim[lower].latency());
  EXPECT_EQ(sim[online[1]].latency(), sim[lower].latency());
  EXPECT_EQ(sim[online[2]].latency(), 2 * sim[lower].latency());
}

TEST(Instances, ABacklogIsNotSplitAmongLanesThatCannotServeIt) {
  Simulation sim;
  sim.instances = 1;
  sim.tell(Configured{.devices = {{.lanes = 4}}, .models = {{}}});
  sim.wait(1s);
  for (uint64_t size = 1; size <= 8; ++size) sim.send({.row_size = size * size, .batch_key = 0});
  sim.drain();
  ASSERT_EQ(sim.runs.size(), 1);
  EXPECT_EQ(sim.runs.front().rows, 8);
}

TEST(Instances, ALostCopyComesBackAtOnceUntilThatKeepsHappening) {
  Simulation sim({.devices = {{}}, .models = {{}}});
  sim.wait(1s);
  const auto outcome = [&] {
    const RequestId id = sim.submit({});
    sim.drain();
    return sim[id].answer.value().outcome;
  };
  for (int loss = 0; loss < 3; ++loss) {
    sim.tell(CopyLost{kModel, kDevice});
    EXPECT_EQ(outcome(), Outcome::kDone);
  }
  sim.tell(CopyLost{kModel, kDevice});
  EXPECT_EQ(outcome(), Outcome::kUnavailable);
  sim.wait(2s);
  EXPECT_EQ(outcome(), Outcome::kDone);
  sim.wait(2min);
  sim.tell(CopyLost{kModel, kDevice});
  EXPECT_EQ(outcome(), Outcome::kDone);
}

}  // namespace
}  // namespace rateio::pool::instances_test
