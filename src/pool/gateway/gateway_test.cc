#include <gtest/gtest.h>

#include "pool/gateway/simulation_test.h"

namespace rateio::pool::gateway::gateway_test {
namespace {

using namespace simulation;  // NOLINT(google-build-using-namespace)

constexpr Engine kBatcher{.seats = 16, .base = 16ms, .each = 250us, .noise = 0.03};
constexpr Engine kFourSlots{.seats = 4, .base = 12ms, .each = 5ms, .noise = 0.03};
constexpr Engine kOneAtATime{.base = 10ms};

double seconds_billed(const World& world, uint32_t tenant) {
  return to_seconds(world.billed.at(tenant));
}

struct Flood {
  const char* name;
  Engine engine;
  Client client;
  Duration learning;
  Duration measured;
};

class Flooded : public testing::TestWithParam<Flood> {};

TEST_P(Flooded, KeepsTheThroughputAndLetsAnotherTenantThrough) {
  const auto play = [](bool is_direct) {
    const Flood& flood = GetParam();
    World world({flood.engine});
    if (is_direct) world.direct();
    world.start();
    world.add(flood.client);
    Client other = flood.client;
    other.tenant = other.concurrency = 1;
    world.add(other);
    world.run(flood.learning);
    world.run(flood.measured);
    return std::pair(static_cast<double>(world.tallies[0].steps + world.tallies[1].steps),
                     world.tallies[1].latency(0.5));
  };
  const auto [work, wait] = play(false);
  const auto [direct_work, direct_wait] = play(true);
  EXPECT_GE(work / direct_work, 0.95);
  EXPECT_LE(wait, direct_wait / 3);
}

INSTANTIATE_TEST_SUITE_P(
    Upstreams, Flooded,
    testing::Values(
        Flood{"QuickBatcher", {8, 400us, 40us, 0.03}, {0, 128}, 500ms, 1s},
        Flood{"BatcherThatGainsLittle", {8, 2ms, 3ms, 0.03}, {0, 64}, 3s, 15s},
        Flood{"BatcherOnACard", kBatcher, {0, 256}, 3s, 10s},
        Flood{"StreamsOnSlots", kFourSlots, {0, 32, 0, 8, 40, true}, 0s, 60s},
        Flood{"WholeAnswersOnSlots", kFourSlots, {0, 32, 0, 8, 40}, 0s, 200s},
        Flood{"ContinuousStreams", {64, 10ms, 100us, 0.03}, {0, 512, 0, 20, 200, true}, 1s, 30s},
        Flood{"ContinuousWholeAnswers", {64, 10ms, 100us, 0.03}, {0, 512, 0, 20, 200}, 40s, 60s}),
    [](const auto& each) { return each.param.name; });

TEST(Limit, FollowsACapacityThatChanges) {
  for (const bool streams : {false, true}) {
    World world({{.seats = 8, .base = 5ms, .noise = 0.03}});
    world.start();
    world.add({0, 200, 0, 4, 12, streams});
    for (const size_t seats : {8, 32, 4}) {
      world.engines[0].seats = seats;
      world.run(seats == 4 ? 60s : 20s);
      world.run(5s);
      EXPECT_GT(static_cast<double>(world.tallies[0].steps),
                0.93 * 1000 * static_cast<double>(seats));
      EXPECT_LE(world.limit(), 4 * seats) << seats << " seats, streams " << streams;
    }
  }
}

TEST(Limit, DoesNotHoldBackTrafficThatTheServerCouldTake) {
  World world({{.seats = 1000, .base = 2ms}});
  world.start();
  world.add({.rate = 500, .least_steps = 20, .most_steps = 21});
  world.run(10s);
  world.run(10s);
  EXPECT_LT(world.tallies[0].latency(0.95), 50ms);
}

TEST(Limit, IsSeldomDoubledWhereThatOnlyHoldsAnotherTenantUp) {
  World world({{.seats = 8, .each = 2ms, .noise = 0.1}});
  world.start();
  world.add({.concurrency = 64});
  world.add({.tenant = 1, .concurrency = 1});
  world.run(5s);
  std::vector<uint32_t> limits;
  for (int glance = 0; glance < 3000; ++glance) {
    world.run(10ms);
    limits.push_back(world.limit());
  }
  const uint32_t least = std::ranges::min(limits);
  EXPECT_LT(std::ranges::count_if(limits, [&](uint32_t limit) { return limit >= 2 * least; }), 750);
}

TEST(Limit, StaysWithinACapOrAFixedNumber) {
  for (const bool is_fixed : {false, true}) {
    World world({kBatcher});
    world.terms.sites[0] = {6, is_fixed};
    world.start();
    for (uint32_t tenant = 0; tenant < 4; ++tenant) world.add({tenant, tenant == 0 ? 50U : 1U});
    for (int turn = 0; turn < 300; ++turn) {
      world.run(10ms);
      ASSERT_LE(world.gateway.limit(ServerId{0}).in_flight(), 6);
    }
    EXPECT_EQ(world.limit(), 6);
  }
}

TEST(Gateway, HidesTheRefusalsOfAServerWithAShortQueue) {
  World world({{.seats = 16, .base = 10ms, .room = 3}});
  world.start();
  world.add({0, 20});
  world.run(10s);
  EXPECT_EQ(world.tallies[0].outcomes.size(), 1);
  EXPECT_GT(world.tallies[0].outcomes[Outcome::kDone], 1400);
}

TEST(Gateway, TriesEachServerThatTurnsARequestAwayOnlyOnce) {
  World world({{.room = 0}, {.room = 0}});
  world.start();
  world.add({0, 1});
  world.run(5ms);
  EXPECT_EQ(world.tallies[0].outcomes[Outcome::kFailed], 1);
  EXPECT_EQ(world.sent, (std::vector<uint32_t>{1, 1}));
}

TEST(Gateway, SharesASiteByShareAcrossItsModelsAndBillsEachMomentOnce) {
  World world({{.seats = 8, .base = 2ms}});
  world.terms.models.push_back(world.terms.models[0]);
  world.terms.tenants[0].share = 3;
  world.start();
  world.add({.tenant = 0, .concurrency = 50, .least_steps = 2, .most_steps = 4});
  world.add({.tenant = 1, .concurrency = 200, .least_steps = 10, .most_steps = 30, .model = 1});
  world.run(1s);
  world.run(10s);
  EXPECT_NEAR(seconds_billed(world, 0) + seconds_billed(world, 1), 10, 0.1);
  EXPECT_NEAR(seconds_billed(world, 0) / seconds_billed(world, 1), 3, 0.2);
}

TEST(Gateway, ServesALowerClassOnlyUpToItsFloor) {
  for (const double floor : {0.0, 0.2}) {
    World world({kOneAtATime});
    world.terms.floor[index_of(Class::kBatch)] = floor;
    world.start();
    world.add({0, 50});
    world.add({.tenant = 1, .concurrency = 50, .asked_class = Class::kBatch});
    world.run(10s);
    EXPECT_NEAR(static_cast<double>(world.tallies[1].steps) / 1000, floor, 0.03);
  }
}

TEST(Gateway, ShedsFromTheTenantThatFloodsSoThatTheRestAreOnTime) {
  World world({kOneAtATime});
  world.terms.models[0].slo = 300ms;
  world.start();
  world.add({.tenant = 0, .rate = 400});
  world.add({.tenant = 1, .rate = 10});
  world.run(2s);
  world.run(10s);
  EXPECT_GT(world.tallies[0].outcomes[Outcome::kShed], 2500);
  EXPECT_EQ(world.tallies[1].outcomes[Outcome::kShed], 0);
  EXPECT_GT(world.tallies[0].steps + world.tallies[1].steps, 980);
  EXPECT_LT(world.tallies[0].latency(0.95), 300ms);
  EXPECT_LT(world.tallies[1].latency(0.99), 300ms);
}

TEST(Gateway, HoldsATenantToItsQuotasAndItsQueue) {
  World world({kOneAtATime});
  world.terms.tenants[0].quota.device_time = 0.2;
  world.terms.tenants[1].quota.requests_per_second = 5;
  world.terms.models[0].max_queue = 10;
  world.start();
  world.add({0, 4});
  world.add({1, 4});
  world.add({.tenant = 2, .concurrency = 40, .timeout = 60ms});
  world.run(30s);
  EXPECT_NEAR(seconds_billed(world, 0), 6, 0.3);
  EXPECT_NEAR(world.tallies[1].outcomes[Outcome::kDone], 150, 10);
  EXPECT_GT(world.tallies[2].outcomes[Outcome::kQueueFull], 0);
  EXPECT_GT(world.tallies[2].outcomes[Outcome::kTimedOut], 0);
}

TEST(Gateway, LetsNoTenantFillAServerWithRequestsThatItGivesUpOn) {
  World world({kOneAtATime});
  world.start();
  world.add({.tenant = 0, .concurrency = 50, .timeout = 5ms});
  world.add({1, 1});
  world.run(10s);
  EXPECT_LT(world.tallies[1].latency(0.99), 150ms);
  EXPECT_NEAR(seconds_billed(world, 0) + seconds_billed(world, 1), 10, 0.1);
}

TEST(Gateway, GivesAQuickerServerMore) {
  World world({{.base = 5ms}, {.base = 20ms}});
  world.start();
  world.add({0, 6});
  world.run(10s);
  EXPECT_NEAR(world.sent[0], 2000, 50);
  EXPECT_NEAR(world.sent[1], 500, 20);
}

TEST(Gateway, LoadsAModelOnAnotherServerOnlyUnderALastingQueue) {
  World world({kOneAtATime, kOneAtATime});
  world.start(Health::kCold);
  world.set_health(1, Health::kResident);
  world.add({0, 2});
  world.run(5s);
  EXPECT_EQ(world.sent[0], 0);
  world.add({1, 50});
  world.run(5s);
  EXPECT_GT(world.sent[0], 400);
}

TEST(Gateway, FailsOnlyWhatADeadServerHadStartedAndUsesItAgain) {
  World world({kFourSlots, kFourSlots});
  world.start();
  world.add({0, 30, 0, 8, 40});
  world.run(5s);
  world.kill(0);
  world.run(5s);
  EXPECT_GT(world.tallies[0].outcomes[Outcome::kFailed], 0);
  EXPECT_LE(world.tallies[0].outcomes[Outcome::kFailed], 4);
  EXPECT_EQ(world.tallies[0].outcomes.size(), 2);
  world.engines[0].is_up = true;
  world.set_health(0, Health::kResident);
  world.run(5s);
  EXPECT_GT(world.sent[0], 15);
}

TEST(Gateway, AnswersWhatComesBackUnreadFromTheLastServerOnceThatIsKnownToBeDown) {
  World world({kOneAtATime});
  world.start();
  world.add({0, 3});
  world.run(5ms);
  world.set_health(0, Health::kDown);
  world.run(1ms);
  world.kill(0);
  world.run(1ms);
  EXPECT_EQ(world.tallies[0].outcomes[Outcome::kUnavailable], 2);
}

TEST(Gateway, LetsARemovedServerFinishAndRefusesOnceThereIsNone) {
  World world({kOneAtATime, kOneAtATime});
  world.start(Health::kUnknown);
  world.add({0, 20});
  world.run(1s);
  EXPECT_TRUE(world.tallies[0].outcomes.empty());
  for (const uint32_t server : {0, 1}) world.set_health(server, Health::kResident);
  world.run(1s);
  world.gateway.remove_server(ServerId{0});
  world.gateway.configure(world.terms);
  world.run(1s);
  EXPECT_EQ(world.sent[0], 0);
  EXPECT_EQ(world.tallies[0].outcomes.size(), 1);
  world.set_health(1, Health::kDown);
  world.run(5ms);
  EXPECT_GT(world.tallies[0].outcomes[Outcome::kUnavailable], 5);
}

}  // namespace
}  // namespace rateio::pool::gateway::gateway_test
