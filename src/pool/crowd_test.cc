// Hundreds of models and tenants: a decision's work stays small, and the promises still hold.
#include "pool/simulation_test.h"

namespace rateio::pool::crowd_test {
namespace {

constexpr DeviceId kFirst{0};
constexpr DeviceId kSecond{1};
constexpr Step kSmall{.batch_key = 0};

Configured crowd(size_t tenants, std::vector<ModelSettings> models = {{}}) {
  return {.devices = {{}},
          .models = std::move(models),
          .tenants = std::vector<TenantSettings>(tenants)};
}

std::vector<Simulation::Stream> each_of(uint32_t tenants, const Simulation::Stream& stream) {
  std::vector streams(tenants, stream);
  for (uint32_t id = 0; id < tenants; ++id) streams[id].arrival.tenant = TenantId{id};
  return streams;
}

TEST(Crowd, FindingADevicesNextStepTakesOneTryHoweverManyModelsAreElsewhere) {
  constexpr uint32_t kModels = 1000;
  Queue queue;
  queue.configure({.devices = {{}, {}}, .models = std::vector<ModelSettings>(kModels)}, {});
  for (uint32_t id = 0; id < kModels; ++id) {
    queue.set_held(ModelId{id}, id + 1 < kModels ? kFirst : kSecond, true, {});
    queue.add({.request = RequestId{id}, .step = {.model = ModelId{id}}}, {});
  }
  size_t tries = 0;
  const Waiting* found = queue.first({}, kSecond, true, [&](const Waiting&) { return ++tries; }, 9);
  ASSERT_NE(found, nullptr);
  EXPECT_EQ(found->step.model, ModelId{kModels - 1});
  EXPECT_EQ(tries, 1);
  queue.remove(*found, {});
  EXPECT_TRUE(queue.shares(kSecond).order().empty());
  EXPECT_FALSE(queue.shares(kFirst).order().empty());
}

TEST(Crowd, ASearchStaysShortAndFindsAnotherModelBehindThousandsOfShapes) {
  constexpr uint32_t kShapes = 4000;
  constexpr ModelId kOtherModel{1};
  Queue queue;
  queue.configure(crowd(1, {{}, {}}), {});
  for (const ModelId model : {ModelId{0}, kOtherModel}) queue.set_held(model, kFirst, true, {});
  for (uint32_t id = 0; id < kShapes; ++id) {
    queue.add({.request = RequestId{id}, .step = {.batch_key = id}, .deadline = Time(1s)}, {});
  }
  queue.add({.request = RequestId{kShapes}, .step = {.model = kOtherModel}, .deadline = Time(2s)},
            {});
  size_t tries = 0;
  const auto is_other = [&](const Waiting& waiting) {
    ++tries;
    return waiting.step.model == kOtherModel;
  };
  const Waiting* found = queue.first({}, kFirst, false, is_other, SIZE_MAX);
  ASSERT_NE(found, nullptr);
  EXPECT_EQ(found->step.model, kOtherModel);
  EXPECT_LT(tries, kShapes / 4);
}

class RandomQueue {
 public:
  explicit RandomQueue(uint64_t seed) : random_(seed) {
    queue_.configure({.devices = {{}, {}},
                      .models = std::vector<ModelSettings>(kModels),
                      .tenants = std::vector<TenantSettings>(kTenants)},
                     {});
  }

  void act(bool is_filling) {
    const TenantId tenant{below(kTenants)};
    const ModelId model{below(kModels)};
    const Backlog::Line& line = queue_.backlog(tenant).line();
    const uint32_t choice = below(10);
    if (choice == 0) {
      const DeviceId device{below(2)};
      const bool is_held = below(3) > 0;
      held_[{model, device}] = is_held;
      queue_.set_held(model, device, is_held, {});
    } else if (choice == 1) {
      queue_.reprice(model, [&](Waiting& step) { step.cost = 1ms * below(9); }, {});
    } else if (line.empty() || choice < (is_filling ? 7U : 3U)) {
      queue_.add({.request = RequestId{next_++},
                  .tenant = tenant,
                  .step = {.model = model, .batch_key = below(2)},
                  .deadline = below(3) == 0 ? kNever : Time(1ms * below(100)),
                  .rank = {.priority = static_cast<uint8_t>(below(2))}},
                 {});
    } else if (const Waiting& any = std::next(line.begin(), below(line.size()))->second;
               choice == 9) {
      queue_.demote(any, {});
    } else {
      queue_.take(queue_.backlog(tenant).batch_mates(any.step, any.rank, 3), {});
    }
  }

  void expect_indexes_agree_with_a_scan(TenantId tenant, DeviceId device, bool background) {
    const auto is_here = [&](const Waiting& step) { return held_[{step.step.model, device}]; };
    const auto is_even = [](const Waiting& step) { return index_of(step.step.model) % 2 == 0; };
    const auto passes = [&](const Waiting& step) { return is_here(step) && is_even(step); };
    const Waiting* first = nullptr;
    bool waits = false;
    for (const auto& [rank, step] : queue_.backlog(tenant).line()) {
      waits = waits || is_here(step);
      if (first == nullptr && rank.background == background && passes(step)) first = &step;
    }
    EXPECT_EQ(queue_.first(tenant, device, background, passes, SIZE_MAX), first);
    EXPECT_EQ(queue_.shares(device).is_waiting(tenant), waits);
    const ModelId model{below(kModels)};
    EXPECT_EQ(std::ranges::contains(queue_.tenants_of(model), tenant),
              queue_.backlog(tenant).totals(model).steps > 0);
    EXPECT_NE(std::ranges::contains(queue_.models(), model), queue_.tenants_of(model).empty());
  }

  static constexpr uint32_t kTenants = 2;

 private:
  static constexpr uint32_t kModels = 24;

  uint32_t below(size_t bound) { return random_() % bound; }

  std::mt19937_64 random_;
  Queue queue_;
  std::map<std::pair<ModelId, DeviceId>, bool> held_;
  uint64_t next_ = 0;
};

TEST(Crowd, AQueuesIndexesAgreeWithAScanAsItFillsAndEmpties) {
  for (uint64_t seed = 0; seed < 4 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    RandomQueue queue(seed);
    for (uint32_t step = 0; step < 3000 && !HasFailure(); ++step) {
      queue.act(step % 1000 < 500);
      queue.expect_indexes_agree_with_a_scan(TenantId{step % RandomQueue::kTenants},
                                             DeviceId{step / 2 % 2}, step / 4 % 2 == 0);
    }
  }
}

TEST(Crowd, ATenantWithinItsShareKeepsItsSloAmongAHundredFloods) {
  Configured settings = crowd(101, {{.slo = 100ms}});
  settings.tenants.back().share = 30;
  Simulation sim(settings);
  sim.warm_up();
  std::vector streams = each_of(101, {{.step = kSmall}, 3 * kCapacity / 100});
  streams.back().per_second = 0.08 * kCapacity;
  const auto answers = sim.play(streams, 6s);
  EXPECT_EQ(count(answers.back(), Outcome::kShed), 0);
  EXPECT_GE(attainment(answers.back(), 100ms), 0.98);
}

TEST(Crowd, BackloggedTenantsStillGetDeviceTimeByShare) {
  Configured settings = crowd(50, {{.interruptible = false}});
  settings.tenants.front().share = 49;
  Simulation sim(settings, 8);
  std::vector streams = each_of(50, {{.step = kSmall}, 0, 4});
  streams.front().in_flight = 64;
  const auto answers = sim.play(streams, 10s);
  EXPECT_NEAR(device_seconds(answers.front()), 5, 0.3);
}

TEST(Crowd, AModelsFewUsersShareARunThoughHundredsOfOthersWaitBetweenThem) {
  Simulation sim(crowd(200, {{}, {}}));
  sim.work = [](const auto&) { return 1ms; };
  sim.warm_up();
  const size_t before = sim.runs.size();
  for (uint32_t id = 0; id < 200; ++id) {
    sim.send(id % 199 == 0 ? kSmall : Step{.model = ModelId{1}}, {}, TenantId{id});
  }
  sim.drain();
  EXPECT_EQ(sim.runs.at(before).rows, 2);
}

TEST(Crowd, AQuickStepOvertakesThoughHundredsOfSlowOnesAreOwedARunFirst) {
  const Step quick{.model = ModelId{1}};
  Simulation sim(crowd(201, {{}, {.slo = 20ms}}));
  sim.run_time = [](ModelId model, uint32_t) { return model == ModelId{1} ? 1ms : 200ms; };
  sim.send({}, {}, TenantId{200});
  sim.send(quick, {}, TenantId{200});
  sim.drain();
  for (uint32_t id = 0; id < 200; ++id) sim.send({}, {}, TenantId{id});
  for (int round = 0; round < 10; ++round) {
    sim.wait(7ms);
    const RequestId id = sim.send(quick, {}, TenantId{200});
    sim.wait(2ms);
    EXPECT_TRUE(sim[id].answer) << round;
  }
}

TEST(Crowd, AFreeLaneServesAnotherModelWhileHundredsWaitForOneThatIsInUse) {
  Configured settings = crowd(200, {{}, {}});
  settings.devices = {{.lanes = 2}};
  Simulation sim;
  sim.instances = 1;
  sim.tell(settings);
  sim.wait(1s);
  for (uint32_t id = 0; id < 199; ++id) sim.send({}, {}, TenantId{id});
  sim.wait(1ms);
  const RequestId other = sim.send({.model = ModelId{1}}, {}, TenantId{199});
  sim.drain();
  EXPECT_EQ(sim[other].latency(), 5ms);
}

TEST(Crowd, AHotModelGetsItsCopyThoughAHundredThatMayNotMoveAreWaitingToo) {
  constexpr ModelId kHot{100};
  Configured settings = crowd(1, std::vector<ModelSettings>(100, {.devices = {kFirst}}));
  settings.devices = {{}, {}};
  settings.models.push_back({.devices = {kFirst}});
  Simulation sim(settings);
  sim.wait(1s);
  settings.models.back().devices.clear();
  sim.tell(settings);
  for (uint32_t i = 0; i < 5 * 101; ++i) sim.send({.model = ModelId{i % 101}});
  sim.wait(1s);
  EXPECT_TRUE(sim.copies.contains({kHot, kSecond}));
}

TEST(Crowd, BlameGoesByDeviceTimeAndIsToldAFewTimesForEachRequest) {
  Configured settings = crowd(301, {{.interruptible = false}});
  settings.tenants.back().share = 300;
  Simulation sim(settings);
  std::vector streams = each_of(301, {{}, 0, 1});
  streams.back() = {{.tenant = TenantId{300}, .step = {.rows = 20}}, 0, 4};
  sim.play(streams, 20s);
  double all = 0;
  double by_the_last = 0;
  for (const auto& [pair, time] : sim.waited) {
    all += to_seconds(time);
    if (pair.second == TenantId{300}) by_the_last += to_seconds(time);
  }
  EXPECT_NEAR(by_the_last / all, 0.5, 0.07);
  EXPECT_LE(sim.waits_told, 5 * sim.requests.size());
}

}  // namespace
}  // namespace rateio::pool::crowd_test
