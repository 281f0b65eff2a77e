// Language models in a worker process: who gets one, what it is allowed, and what it is held to.
#include <gtest/gtest.h>

#include <cmath>

#include "engine/entries.h"
#include "engine/sandbox/account.h"
#include "engine/sandbox/protocol.h"
#include "engine/sandbox/vetting.h"

namespace rateio::engine::sandbox::language_test {
namespace {

using namespace std::chrono_literals;
using backend::llama::Layout;
using language::Ask;
using language::Finish;
using language::Progress;
using language::Script;

constexpr Bytes kBudget = mebibytes(8192);
constexpr DeviceId kCard{1};
constexpr SequenceId kSequence{RequestId{5}, 3};

std::vector<device::Device> devices() {
  return {{.name = "cpu0", .lanes = {{}, {}}, .budget = kBudget},
          {.name = "gpu0", .cuda_index = 0, .lanes = {{}}, .budget = kBudget}};
}

Layout layout(DeviceId device = {}) {
  return {.traits = {.context = 100, .cells = 256, .sequences = 4, .chunk = 32},
          .parts = {{.device = device, .weights = mebibytes(1000), .cache = mebibytes(500)}}};
}

Script::Feed first_feed(Ask::Task task = Ask::Task::kGenerate, size_t prompt = 8) {
  return {kSequence, 8,
          Script::Start{.task = task, .prompt = std::vector(prompt, 7), .max_tokens = 2}};
}

Progress gained() {
  return {.fed = 1, .pending = 1, .has_gained = true, .piece = {.index = 3, .text = "ç"}};
}

TEST(OwnWorkers, GoToModelsThatAskOrMayRunOnACard) {
  config::Config config;
  config.tenants = {{.name = "boxed", .sandboxed = true}, {.name = "plain"}};
  const auto add = [&](const char* device, std::optional<config::Language> language,
                       const char* tenant = "plain") {
    config.models.push_back(
        {.name = "m", .tenants = {tenant}, .devices = {device}, .language = std::move(language)});
  };
  add("cpu0", config::Language{});
  add("gpu0", config::Language{});
  add("cpu0", config::Language{.worker = true});
  add("gpu0", config::Language{.worker = false});
  add("gpu0", std::nullopt);
  add("gpu0", config::Language{.worker = true}, "boxed");
  ASSERT_TRUE(split_by_sandbox(config));
  const Permits permits = permit_devices(config, devices()).value();
  give_own_workers(config, devices(), permits);
  EXPECT_EQ(sandboxes_of(config),
            (std::vector{SandboxId{0}, worker_of(ModelId{1}), worker_of(ModelId{2})}));
  EXPECT_EQ(config.models[5].sandbox, SandboxId{0});
  EXPECT_EQ(sole_model_of(worker_of(ModelId{1})), ModelId{1});

  const Terms terms = terms_for(config, permits, worker_of(ModelId{2}), devices());
  EXPECT_EQ(terms.title, "the worker of model \"m\"");
  EXPECT_FALSE(terms.cards);
  EXPECT_EQ(terms.memory, mebibytes(256));
  EXPECT_TRUE(terms_for(config, permits, worker_of(ModelId{1}), devices()).cards);
  EXPECT_TRUE(terms_for(config, permits, SandboxId{0}, devices()).has_language());
}

TEST(OwnWorkers, GetMemoryForOffloadedLayersAndParkedSequencesButNotForACards) {
  const Terms terms{.devices = devices(), .is_for_one_model = true};
  const auto more = [&](const Layout& given) {
    return memory_for(terms, given) - memory_for(terms, {});
  };
  const auto with_slack = [](uint64_t size) { return Bytes{mebibytes(size).count / 16 * 17}; };
  EXPECT_EQ(more(layout()), with_slack(2000));
  Layout offloaded = layout(kCard);
  EXPECT_EQ(more(offloaded), with_slack(500));
  offloaded.host = {.weights = mebibytes(300), .cache = mebibytes(100)};
  EXPECT_EQ(more(offloaded), with_slack(1000));
}

TEST(LanguageOrders, CrossBesideTheSocketWhenTheyAreLong) {
  RunOrder order{.script = Script{.ended = {kSequence}}, .more_lanes = {LaneId{1}}};
  Script::Feed feed = first_feed(Ask::Task::kGenerate, language::kMostPromptTokens / 32);
  feed.start->manner.constraint = {std::string(language::kLongestGrammar, 'g')};
  order.script->feeds.assign(64, feed);
  const Encoded encoded = encode(ToWorker(order));
  EXPECT_LT(encoded.head.size(), 100);
  EXPECT_EQ(encoded.size, size_of(order));
  ToWorker message;
  ASSERT_TRUE(decode(encoded.head, encoded.tensors.at(0), message));
  const auto& arrived = std::get<RunOrder>(std::get<Order>(message));
  EXPECT_EQ(arrived.more_lanes, order.more_lanes);
  EXPECT_EQ(arrived.script->ended, order.script->ended);
  const Script::Start& last = *arrived.script->feeds.at(63).start;
  EXPECT_TRUE(last.prompt == feed.start->prompt);
  EXPECT_TRUE(last.manner.constraint->grammar == feed.start->manner.constraint->grammar);
}

TEST(LanguageLoads, AreHeldToTheirLayout) {
  LoadOrder order{.layout = layout()};
  order.layout->parts.push_back({.device = kCard, .weights = mebibytes(7)});
  LoadReport report{
      .served =
          ServedModel{.language = {{.context = 999, .cells = 64, .sequences = 0, .chunk = 33}}},
      .footprint = {.weights = mebibytes(200), .cache = mebibytes(300), .wings = {{DeviceId{9}}}}};
  ASSERT_TRUE(vet(report, order, kBudget));
  const language::Traits& traits = *report.served->language;
  EXPECT_EQ((std::array{traits.context, traits.cells, traits.sequences, traits.chunk}),
            (std::array{64U, 64U, 1U, 32U}));
  EXPECT_EQ(report.footprint.cache, mebibytes(200));
  ASSERT_EQ(report.footprint.wings.size(), 1);
  EXPECT_EQ(report.footprint.wings[0].device, kCard);
  EXPECT_EQ(report.footprint.wings[0].bytes, mebibytes(7));
  EXPECT_FALSE(vet(report, LoadOrder{}, kBudget));
  report.served->language.reset();
  EXPECT_FALSE(vet(report, order, kBudget));
}

TEST(LanguageReports, HaveTheAsksPromptsWithinTheContext) {
  Due due{.traits = layout().traits, .prompts = 1};
  const auto passes = [&](std::vector<std::vector<language::Token>> prompts) {
    RunReport report{.opened = {std::move(prompts)}};
    return vet(report, due).has_value();
  };
  EXPECT_TRUE(passes({std::vector(100, 1)}));
  EXPECT_FALSE(passes({std::vector(101, 1)}));
  EXPECT_FALSE(passes({{1}, {1}}));
  EXPECT_FALSE(passes({std::vector(0, 1)}));
  EXPECT_FALSE(passes({{1, -1}}));
  due.traits.is_encoder = true;
  EXPECT_FALSE(passes({std::vector(33, 1)}));
  due = {.traits = {.context = language::kMostPromptTokens}, .prompts = 2};
  EXPECT_FALSE(passes({std::vector(language::kMostPromptTokens, 1), {1}}));
}

class Scripted : public testing::Test {
 protected:
  Scripted() {
    account.open_load({.layout = layout()}, mebibytes(1000), time);
    LoadReport report{.served = ServedModel{.language = layout().traits}};
    EXPECT_TRUE(account.close(report, time, {}));
  }

  RunOrder order(Script::Feed feed) {
    return {.run = RunId{++runs}, .script = Script{.feeds = {std::move(feed)}}};
  }

  // Fails where the worker would be killed.
  Result<RunReport> answer(const RunOrder& sent, RunReport report) {
    report.run = sent.run;
    const Result<> vetted = vet(report, *RATEIO_TRY(account.expect(sent.run)).language);
    if (!vetted) report.progress.clear();
    account.close(report, time, vitals.cpu);
    return vetted.transform([&] { return report; });
  }

  Result<RunReport> run(Script::Feed feed, std::vector<Progress> progress) {
    const RunOrder sent = order(std::move(feed));
    account.open(sent, time);
    return answer(sent, {.progress = std::move(progress)});
  }

  Time time;
  Vitals vitals;
  uint64_t runs = 0;
  Account account{{.devices = devices(),
                   .memory = mebibytes(100),
                   .region_size = mebibytes(1),
                   .threads = 10,
                   .language_budget = kBudget,
                   .is_for_one_model = true},
                  {.hang_limit = 10s, .run_limit = 60s, .load_limit = 30s},
                  time,
                  {}};
};

TEST_F(Scripted, RefusesProgressThatItsFeedCannotHaveMade) {
  const auto passes = [&](void (*change)(Progress&)) {
    Progress progress = gained();
    change(progress);
    return run(first_feed(), {progress}).has_value();
  };
  EXPECT_TRUE(passes([](Progress&) {}));
  EXPECT_FALSE(passes([](Progress& p) { p.fed = 9; }));
  EXPECT_FALSE(passes([](Progress& p) { p.cached = 9; }));
  EXPECT_FALSE(passes([](Progress& p) { p.pending = 10; }));
  EXPECT_FALSE(passes([](Progress& p) { p.pending = 0; }));
  EXPECT_FALSE(passes([](Progress& p) { p.piece.index = 0; }));
  EXPECT_FALSE(passes([](Progress& p) { p.piece.finish = Finish{3}; }));
  EXPECT_FALSE(passes([](Progress& p) { p.piece.text = "\xc3"; }));
  EXPECT_FALSE(passes([](Progress& p) { p.piece.text.assign(1 << 20, 'a'); }));
  EXPECT_FALSE(passes([](Progress& p) { p.piece.embedding = {1}; }));
  EXPECT_FALSE(run(first_feed(), {}));
  EXPECT_FALSE(run(first_feed(), {gained(), gained()}));
}

TEST_F(Scripted, RefusesMoreTokensThanWereAskedFor) {
  EXPECT_TRUE(run(first_feed(), {gained()}));
  EXPECT_TRUE(run({kSequence}, {gained()}));
  EXPECT_FALSE(run({kSequence}, {gained()}));
}

TEST_F(Scripted, TakesAnEmbeddingAtTheEndOfItsPromptAndFailsOnlyTheRunForANaN) {
  const auto ending = [](std::vector<float> embedding) {
    return Progress{.piece = {3, "", Finish::kStop, std::move(embedding)}};
  };
  EXPECT_TRUE(run(first_feed(Ask::Task::kEmbed), {{.fed = 4, .pending = 4, .piece = {3}}}));
  EXPECT_TRUE(run({kSequence, 4}, {ending({0.6F, 0.8F})}).value().outputs);
  EXPECT_FALSE(run(first_feed(Ask::Task::kEmbed), {ending({})}));
  EXPECT_FALSE(run(first_feed(Ask::Task::kEmbed), {ending({NAN})}).value().outputs);
}

TEST_F(Scripted, SendsTheHousekeepingOfAScriptThatIsTooLargeAndFailsItsRun) {
  RunOrder sent = order(first_feed(Ask::Task::kGenerate, 1 << 18));
  sent.script->ended = {{RequestId{1}}};
  ASSERT_EQ(account.open_run(sent, time), std::nullopt);
  EXPECT_TRUE(sent.script->feeds.empty());
  EXPECT_EQ(sent.script->ended.size(), 1);
  EXPECT_EQ(answer(sent, {}).value().outputs.error().code, Code::kTooLarge);

  RunOrder opening{
      .opening = std::make_shared<Ask>(Ask{.prompts = {{.text = std::string(1 << 20, 'a')}}})};
  EXPECT_EQ(account.open_run(opening, time).value().code, Code::kTooLarge);
  EXPECT_FALSE(account.is_busy());
}

TEST_F(Scripted, BillsTheTimeOfAllARunsThreads) {
  for (const Duration claimed : {Duration(40s), Duration()}) {
    RunOrder sent = order(first_feed());
    sent.more_lanes = {LaneId{1}};
    account.open(sent, time);
    for (int second = 0; second < 20; ++second) {
      vitals.cpu += 2s;
      ASSERT_EQ(account.examine(vitals, time += 1s), std::nullopt);
    }
    const RunReport report = answer(sent, {.device_time = claimed, .progress = {gained()}}).value();
    EXPECT_GT(report.device_time, 39s);
    EXPECT_LE(report.device_time, 40s);
  }
}

TEST_F(Scripted, AllowsAModelsMemoryOnlyWhileItIsHeld) {
  vitals.memory = mebibytes(2700);
  EXPECT_EQ(account.examine(vitals, time), std::nullopt);
  account.open(UnloadOrder{}, time);
  ASSERT_TRUE(account.close(UnloadReport{}, time, {}));
  EXPECT_TRUE(account.examine(vitals, time).value().contains("100 MiB (the model's memory"));
}

}  // namespace
}  // namespace rateio::engine::sandbox::language_test
