#include "pool/simulation_test.h"

namespace rateio::pool::language_test {
namespace {

constexpr ModelId kChat{0};
constexpr ModelId kEncoder{1};
constexpr TenantId kFirst{0};
constexpr TenantId kSecond{1};
constexpr DeviceId kDevice{0};

class LanguageTest : public testing::Test {
 protected:
  void start() {
    sim.tell(settings);
    for (const uint32_t prompt : {8, 40, 300}) {
      ask(kFirst, {prompt, 4});
      sim.drain();
    }
    sim.wait(2min);
  }

  RequestId ask(TenantId tenant, Prompting prompting, Class work_class = Class::kOnline) {
    return sim.submit({.tenant = tenant, .step = {.model = kChat}, .asked_class = work_class},
                      prompting);
  }
  static Simulation::Stream chats(TenantId tenant, int in_flight, Prompting prompting,
                                  Class work_class = Class::kOnline) {
    return {{.tenant = tenant, .step = {.model = kChat}, .asked_class = work_class},
            0,
            in_flight,
            prompting};
  }

  Outcome outcome(RequestId id) const { return sim[id].answer->outcome; }
  Duration first_token(RequestId id) const { return sim[id].tokens.at(0) - sim[id].arrived.at; }
  Duration longest_gap(RequestId id) const {
    Duration longest{};
    const std::vector<Time>& times = sim[id].tokens;
    for (size_t i = 1; i < times.size(); ++i) longest = std::max(longest, times[i] - times[i - 1]);
    return longest;
  }
  ModelSettings& chat() { return settings.models[0]; }
  const SimulatedCache& cache() const { return sim.caches.at({kChat, kDevice}); }

  Configured settings{
      .devices = {{2}}, .models = {{.language = ModelSettings::Language{}}}, .tenants{2}};
  Simulation sim;
};

TEST_F(LanguageTest, ALoneStreamHasEveryCore) {
  start();
  const RequestId id = ask(kFirst, {10, 50});
  sim.drain();
  EXPECT_EQ(sim[id].tokens.size(), 50);
  EXPECT_EQ(longest_gap(id), 16ms);
}

TEST_F(LanguageTest, AStreamEndsWhereItBeganThoughItsTenantHasLostThatDevice) {
  settings.devices = {{2}, {2}};
  settings.tenants[0].devices = {kDevice};
  start();
  const RequestId stream = ask(kFirst, {10, 200});
  sim.wait(1s);
  settings.tenants[0].devices = {DeviceId{1}};
  sim.tell(settings);
  const RequestId later = ask(kFirst, {10, 5});
  sim.drain();
  EXPECT_EQ(sim[stream].tokens.size(), 200);
  EXPECT_EQ(outcome(later), Outcome::kDone);
  EXPECT_TRUE(sim.caches.contains({kChat, DeviceId{1}}));
}

TEST_F(LanguageTest, RequestsAreServedThoughAReloadLeavesThemNoDeviceOfTheirModels) {
  settings.devices = {{1}, {1}};
  settings.models.push_back({.devices = {kDevice}});
  start();
  const auto encode = [&] { return sim.submit({.tenant = kSecond, .step = {.model = kEncoder}}); };
  std::vector<RequestId> asked(20);
  std::ranges::generate(asked, encode);
  settings.tenants[1].devices = {DeviceId{1}};
  sim.tell(settings);
  sim.drain();
  sim.tell(settings);
  asked.push_back(encode());
  sim.drain();
  for (const RequestId id : asked) EXPECT_EQ(outcome(id), Outcome::kDone);
}

TEST_F(LanguageTest, WhatTheServerAsksForUsesUpNoQuota) {
  start();
  settings.tenants[1].quota = {
      .requests_per_second = 0.001, .device_time = 0.01, .tokens_per_minute = 50};
  sim.tell(settings);
  const RequestId copy =
      sim.submit({.tenant = kSecond, .step = {.model = kChat}, .is_free = true}, {100, 100});
  sim.drain();
  const RequestId own = ask(kSecond, {10, 2});
  sim.drain();
  EXPECT_EQ(outcome(copy), Outcome::kDone);
  EXPECT_EQ(outcome(own), Outcome::kDone);
}

TEST_F(LanguageTest, WhereOtherProcessesTakeTheCoresRunsGetFewerOfThem) {
  start();
  sim.wide_runs_get = 0.2;
  sim.token_time = [](uint32_t, size_t lanes) { return lanes > 1 ? 300ms : 60ms; };
  const RequestId id = ask(kFirst, {10, 200});
  sim.drain();
  EXPECT_LT(sim[id].latency(), 200 * 80ms);
}

TEST_F(LanguageTest, ALonePromptIsNeverCutIntoPiecesThatMissTheQuickKernels) {
  std::vector<uint32_t> runs;
  sim.token_time = [&](uint32_t tokens, size_t) {
    runs.push_back(tokens);
    return tokens * (tokens < kTokensInATile ? 50ms : 10ms);
  };
  start();
  for (uint32_t prompt = 100; prompt < 500; prompt += 23) {
    runs.clear();
    ask(kFirst, {prompt, 1});
    sim.drain();
    // A run of one token opens the request.
    std::erase(runs, 1);
    EXPECT_GE(std::ranges::min(runs), kTokensInATile) << prompt;
    EXPECT_LE(std::ranges::max(runs), 200) << prompt;
  }
}

TEST_F(LanguageTest, StreamsShareTheirRuns) {
  start();
  const RequestId first = ask(kFirst, {10, 100});
  for (int i = 1; i < 8; ++i) ask(kFirst, {10, 100});
  sim.drain();
  EXPECT_LT(sim[first].latency(), 110 * sim.token_time(8, 2));
}

TEST_F(LanguageTest, ALongPromptFreezesNobodyAndIsStillReadInOneGoWhenAlone) {
  chat().slo = 20s;
  chat().language->next_token = 128ms;
  start();
  const RequestId stream = ask(kFirst, {10, 400});
  sim.wait(1s);
  const RequestId beside = ask(kSecond, {600, 1});
  sim.drain();
  EXPECT_LE(longest_gap(stream), 128ms);
  EXPECT_LT(first_token(beside), 8s);

  sim.wait(5s);
  const RequestId alone = ask(kSecond, {600, 1});
  sim.drain();
  EXPECT_LT(first_token(alone), scaled(sim.token_time(600, 2), 1.02));
}

TEST_F(LanguageTest, AShortPromptPassesLongOnesOfItsOwnTenantButNotForEver) {
  start();
  ask(kFirst, {10, 2000});
  const RequestId long_one = ask(kFirst, {1500, 1});
  sim.wait(1s);
  const RequestId short_one = ask(kFirst, {10, 1});
  sim.play({chats(kFirst, 8, {30, 1})}, 60s);
  EXPECT_LT(first_token(short_one), 600ms);
  EXPECT_LT(first_token(long_one), 50s);
}

TEST_F(LanguageTest, AnotherTenantsFloodDoesNotHoldAFirstTokenUp) {
  sim.capacity.seats = 4;
  start();
  std::vector<RequestId> flood;
  flood.reserve(12);
  for (int i = 0; i < 12; ++i) flood.push_back(ask(kFirst, {100, 100}));
  sim.wait(3s);
  const RequestId id = ask(kSecond, {10, 5});
  sim.drain();
  EXPECT_LT(first_token(id), 500ms);
  EXPECT_EQ(cache().parks, 1);
  for (const RequestId each : flood) EXPECT_EQ(sim[each].tokens.size(), 100);
}

TEST_F(LanguageTest, TenantsGetDeviceTimeByShareWhateverTheirStreamsAndPrompts) {
  settings.tenants[1].share = 3;
  start();
  for (const Prompting other : {Prompting{10, 200}, Prompting{900, 2}}) {
    const auto before = sim.charged;
    const Time end = sim.now() + 60s;
    std::optional<double> ratio;
    sim.token_time = [&, usual = Simulation().token_time](uint32_t tokens, size_t lanes) {
      if (sim.now() >= end && !ratio) {
        const auto since = [&](TenantId id) {
          return to_seconds(sim.charged[id] - (before.contains(id) ? before.at(id) : 0ns));
        };
        ratio = since(kSecond) / since(kFirst);
      }
      return usual(tokens, lanes);
    };
    sim.play({chats(kFirst, 12, other), chats(kSecond, 1, {10, 200})}, 61s);
    EXPECT_NEAR(ratio.value_or(0), 3, 0.45) << other.prompt;
  }
}

TEST_F(LanguageTest, NoMoreStreamsRunThanCanKeepTheirSlo) {
  chat().language->next_token = 100ms;
  start();
  std::vector<RequestId> ids;
  ids.reserve(30);
  for (int i = 0; i < 30; ++i) ids.push_back(ask(kFirst, {10, 50}));
  sim.drain();
  for (const RequestId id : ids) EXPECT_LE(longest_gap(id), 100ms);
}

TEST_F(LanguageTest, WhatCannotBeginInTimeIsShedAndWhatHasBegunIsNot) {
  chat().slo = 2s;
  sim.capacity.seats = 2;
  start();
  const std::array ids{ask(kFirst, {10, 500}), ask(kFirst, {10, 500}), ask(kFirst, {10, 500})};
  sim.drain();
  EXPECT_EQ(outcome(ids[0]), Outcome::kDone);
  EXPECT_EQ(outcome(ids[1]), Outcome::kDone);
  EXPECT_EQ(outcome(ids[2]), Outcome::kShed);
  EXPECT_LE(sim[ids[2]].latency(), 2s);
}

TEST_F(LanguageTest, ALowerClassIsParkedWhenTheCacheIsFullAndThenGoesOn) {
  sim.capacity.context = sim.capacity.cells = 512;
  start();
  const RequestId job = ask(kFirst, {300, 200}, Class::kBatch);
  sim.wait(3s);
  const RequestId online = ask(kSecond, {300, 20});
  sim.drain();
  EXPECT_LT(first_token(online), 1700ms);
  EXPECT_EQ(cache().parks, 1);
  EXPECT_EQ(cache().drops, 0);
  EXPECT_EQ(sim[job].tokens.size(), 200);
}

TEST_F(LanguageTest, WithNoMemoryToParkInASequenceIsComputedAgain) {
  sim.capacity.context = sim.capacity.cells = 512;
  settings.devices[0].budget = {1100};
  sim.footprint = [](ModelId) { return Footprint{.weights = {1000}, .cache = {512}}; };
  start();
  const std::array ids{ask(kFirst, {100, 300}), ask(kFirst, {100, 300})};
  sim.drain();
  EXPECT_EQ(cache().drops, 1);
  for (const RequestId id : ids) EXPECT_EQ(sim[id].tokens.size(), 300);
}

TEST_F(LanguageTest, ALowerClassesLongRunIsStoppedForAnOnlineRequest) {
  start();
  const RequestId job = ask(kFirst, {1500, 2}, Class::kBatch);
  sim.wait(100ms);
  const RequestId online = ask(kSecond, {10, 5});
  sim.drain();
  EXPECT_LT(first_token(online), 70ms);
  EXPECT_EQ(outcome(job), Outcome::kDone);
}

TEST_F(LanguageTest, ADisconnectFreesItsSeatAtOnce) {
  sim.capacity.seats = 1;
  start();
  const RequestId gone = ask(kFirst, {1500, 100});
  sim.wait(100ms);
  const RequestId next = ask(kFirst, {10, 1});
  sim.wait(100ms);
  sim.tell(Cancelled{gone});
  sim.drain();
  EXPECT_LT(first_token(next), 200ms);
}

TEST_F(LanguageTest, CellsCountAgainstTheQuotaOfWhoeverUsesThem) {
  sim.footprint = [](ModelId) { return Footprint{.weights = {9192}, .cache = {8192}}; };
  settings.tenants[1].quota.memory = Bytes{1500};
  start();
  const RequestId too_long = ask(kSecond, {500, 1});
  const std::array ids{ask(kSecond, {300, 900}), ask(kSecond, {300, 10})};
  Bytes most;
  for (int i = 0; i < 100; ++i) {
    sim.wait(100ms);
    most = std::max(most, sim.residency().ledger().of(kSecond).held());
  }
  sim.drain();
  EXPECT_EQ(outcome(too_long), Outcome::kPromptTooLarge);
  EXPECT_EQ(sim[ids[0]].tokens.size(), 200);
  EXPECT_EQ(outcome(ids[1]), Outcome::kDone);
  EXPECT_GT(most, Bytes{1400});
  EXPECT_LE(most, Bytes{1500});
}

TEST_F(LanguageTest, TokensAMinuteHoldForPromptsAndForWhatIsWritten) {
  settings.tenants[1].quota.tokens_per_minute = 600;
  start();
  const RequestId never = ask(kSecond, {601, 1});
  const RequestId greedy = ask(kSecond, {100, 1700});
  sim.wait(20s);
  const RequestId later = ask(kSecond, {10, 1});
  const RequestId other = ask(kFirst, {10, 1});
  sim.drain();
  EXPECT_EQ(outcome(never), Outcome::kOverTokenQuota);
  EXPECT_EQ(sim[never].answer->retry_after, 0s);
  EXPECT_EQ(outcome(later), Outcome::kOverTokenQuota);
  EXPECT_GT(sim[later].answer->retry_after, 30s);
  EXPECT_EQ(outcome(other), Outcome::kDone);
  // A minute's at once, a minute's on credit, and the rest at the rate.
  EXPECT_NEAR(to_seconds(sim[greedy].latency()), 60, 1);
}

TEST_F(LanguageTest, AModelThatIsGeneratingFinishesBeforeItMakesRoom) {
  settings.devices[0].budget = {1500};
  settings.models.push_back({.load = ModelSettings::Load::kOnDemand});
  sim.footprint = [](ModelId) { return Footprint{.weights = {1000}}; };
  start();
  const RequestId stream = ask(kFirst, {10, 500});
  sim.wait(1s);
  const RequestId newcomer = sim.send({.model = kEncoder});
  sim.wait(4s);
  const RequestId next = ask(kFirst, {10, 5});
  sim.drain();
  EXPECT_EQ(sim[stream].tokens.size(), 500);
  EXPECT_LT(longest_gap(stream), 20ms);
  EXPECT_GE(sim[newcomer].answered, sim[stream].answered);
  EXPECT_EQ(outcome(newcomer), Outcome::kDone);
  EXPECT_EQ(outcome(next), Outcome::kDone);
  EXPECT_EQ(sim.loaded.size(), 3);
}

TEST_F(LanguageTest, SequencesWaitForTheirTenantsQuotaBeyondTheLoadTimeout) {
  sim.footprint = [](ModelId) { return Footprint{.weights = {8192}, .cache = {8192}}; };
  settings.tenants[1].quota.memory = Bytes{500};
  settings.load_timeout = 1s;
  start();
  const RequestId id = ask(kSecond, {300, 100, 3});
  sim.drain();
  EXPECT_EQ(sim[id].tokens.size(), 300);
}

TEST_F(LanguageTest, ATenantsNewRequestsDoNotWaitBehindItsOwnStreams) {
  settings.devices[0] = {1, true};
  chat().sandbox = SandboxId{2};
  chat().slo = 5s;
  chat().language->next_token = 150ms;
  start();
  const RequestId stream = ask(kFirst, {10, 500});
  sim.wait(1s);
  const RequestId next = ask(kFirst, {5, 5});
  sim.wait(1s);
  const RequestId embedding = ask(kFirst, {.prompt = 5, .embeds = true});
  sim.drain();
  EXPECT_LT(first_token(next), 300ms);
  EXPECT_LT(sim[embedding].latency(), 400ms);
  EXPECT_LE(longest_gap(stream), 150ms);
}

TEST_F(LanguageTest, APromptThatNeedsTheWholeCacheKeepsNobodyOutForLongButIsServed) {
  sim.capacity.context = sim.capacity.cells = 2048;
  settings.tenants.resize(3);
  start();
  ask(kFirst, {10, 1000});
  sim.wait(1s);
  const RequestId huge = ask(TenantId{2}, {2040, 1});
  sim.wait(3s);
  const RequestId next = ask(kFirst, {10, 5});
  sim.play({chats(kSecond, 2, {10, 100})}, 200s);
  EXPECT_LT(first_token(next), 300ms);
  EXPECT_LT(first_token(huge), 150s);
}

TEST_F(LanguageTest, ARequestThatIsShedGetsItsTokensBack) {
  chat().slo = 5s;
  sim.capacity.seats = 1;
  settings.tenants[1].quota.tokens_per_minute = 600;
  start();
  ask(kFirst, {10, 500});
  sim.wait(1s);
  const RequestId shed = ask(kSecond, {500, 1});
  sim.drain();
  const RequestId again = ask(kSecond, {500, 1});
  sim.drain();
  EXPECT_EQ(outcome(shed), Outcome::kShed);
  EXPECT_EQ(outcome(again), Outcome::kDone);
}

TEST_F(LanguageTest, ARecurrentModelParksNoMoreStatesThanItsCacheHolds) {
  sim.capacity.seats = 1;
  sim.capacity.cell_size = {};
  sim.capacity.seat_size = {100};
  start();
  for (const uint8_t priority : {3, 2, 1}) {
    sim.submit({.step = {.model = kChat}, .priority = priority}, {10, 100});
    sim.wait(500ms);
  }
  sim.drain();
  EXPECT_EQ(cache().parks, 1);
  EXPECT_EQ(cache().drops, 1);
}

TEST_F(LanguageTest, ABurstOfPromptsIsReadInOneRun) {
  start();
  std::vector<RequestId> ids;
  for (int i = 0; i < 8; ++i) {
    ids.push_back(ask(kFirst, {20, 2}));
    sim.wait(2ms);
  }
  sim.drain();
  EXPECT_EQ(sim[ids.front()].tokens.front(), sim[ids.back()].tokens.front());
  EXPECT_LT(first_token(ids.front()), sim.token_time(160, 2) + 25ms);
}

TEST_F(LanguageTest, ALongRunOfPromptsIsStoppedForAnotherTenantButNotAgainAndAgain) {
  start();
  const RequestId long_one = ask(kFirst, {2000, 1});
  sim.wait(300ms);
  const RequestId first = ask(kSecond, {10, 1});
  for (int i = 0; i < 10; ++i) {
    sim.wait(1500ms);
    ask(kSecond, {10, 1});
  }
  sim.drain();
  EXPECT_LT(first_token(first), 100ms);
  EXPECT_LT(first_token(long_one), scaled(sim.token_time(2000, 2), 1.25));
}

TEST_F(LanguageTest, ALostWorkerFailsItsSequencesAndServesAgain) {
  chat().sandbox = SandboxId{2};
  settings.tenants[1].quota.tokens_per_minute = 20;
  start();
  const RequestId lost = ask(kSecond, {10, 500});
  sim.wait(1s);
  sim.tell(WorkerLost{SandboxId{2}});
  const RequestId next = ask(kFirst, {10, 5});
  sim.drain();
  EXPECT_EQ(outcome(lost), Outcome::kInterrupted);
  EXPECT_EQ(outcome(next), Outcome::kDone);
}

class BesideAnEncoder : public LanguageTest,
                        public testing::WithParamInterface<std::tuple<bool, Class>> {};

TEST_P(BesideAnEncoder, BothKeepTheirSlos) {
  const auto [is_card, work_class] = GetParam();
  settings.devices[0] = {is_card ? 1U : 2U, is_card};
  if (is_card) sim.token_time = [](uint32_t tokens, size_t) { return 8ms + 100us * tokens; };
  chat().language->next_token = 150ms;
  chat().highest_class = work_class;
  settings.models.push_back({.slo = 60ms});
  start();
  sim.warm_up(kEncoder);
  const auto answered =
      sim.play({chats(kFirst, 3, {300, 60}),
                {{.tenant = kSecond, .step = {.model = kEncoder, .batch_key = 0}}, 30}},
               60s);
  EXPECT_GT(attainment(answered[1], 60ms), 0.99);
  ASSERT_GT(answered[0].size(), 10);
  double late = 0;
  for (const Record& record : answered[0]) {
    for (size_t i = 1; i < record.tokens.size(); ++i) {
      late += record.tokens[i] - record.tokens[i - 1] > 150ms ? 1 : 0;
    }
  }
  if (work_class == Class::kOnline) {
    EXPECT_LT(late / static_cast<double>(60 * answered[0].size()), 0.01);
  }
}

INSTANTIATE_TEST_SUITE_P(, BesideAnEncoder,
                         testing::Combine(testing::Bool(),
                                          testing::Values(Class::kOnline, Class::kBatch)));

TEST_F(LanguageTest, AShardedModelHasItsCardsTogetherAndLeavesThemToOthersInTurn) {
  constexpr DeviceId kWing{1};
  settings.devices = {{1, true, {1000}}, {1, true, {1000}}};
  chat().devices = {kDevice};
  chat().load = ModelSettings::Load::kPinned;
  chat().language->wings = {kWing};
  settings.models.push_back({.devices = {kWing}});
  sim.footprint = [](ModelId model) {
    return model == kChat ? Footprint{.weights = {900}, .wings = {{kWing, {700}}}}
                          : Footprint{{200}};
  };
  start();
  EXPECT_EQ(sim.residency().ledger().of(kWing).weights, Bytes{900});
  const auto answered =
      sim.play({chats(kFirst, 2, {10, 50}),
                {{.tenant = kSecond, .step = {.model = kEncoder, .batch_key = 0}}, 0, 8}},
               10s);
  EXPECT_GT(answered[0].size(), 5);
  EXPECT_GT(answered[1].size(), 500);
  for (const Simulation::RunRecord& run : sim.runs) {
    EXPECT_EQ(run.start.lanes.size(), run.start.departures ? 2 : 1);
  }

  const RequestId stream = ask(kFirst, {10, 500});
  sim.wait(1s);
  sim.tell(DeviceLost{kWing});
  const RequestId after = ask(kFirst, {10, 5});
  sim.drain();
  EXPECT_EQ(outcome(stream), Outcome::kInterrupted);
  EXPECT_EQ(outcome(after), Outcome::kUnavailable);
  EXPECT_EQ(sim.residency().ledger().of(kDevice).weights, Bytes{});
}

}  // namespace
}  // namespace rateio::pool::language_test
