#include "plan/advise/advice.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

#include "cluster/least_waste.h"
#include "cluster/scheduler.h"
#include "plan/advise/manifests.h"
#include "plan/advise/packing.h"
#include "plan/advise/report.h"

namespace rateio::plan::advise::advice_test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Two days, in steps of ten minutes.
constexpr uint32_t kHour = 6;
constexpr uint32_t kDay = 24 * kHour;
constexpr uint32_t kSteps = 2 * kDay;

using Load = std::function<uint16_t(uint32_t step)>;

Load steady(uint16_t milli) {
  return [=](uint32_t) { return milli; };
}

Load daily(uint32_t hour, uint16_t milli) {
  return [=](uint32_t step) { return step % kDay / kHour == hour ? milli : 0; };
}

struct Site {
  History history{.step = std::chrono::minutes(10), .steps = kSteps};
  std::string model = "L4";

  uint32_t card() {
    const auto index = static_cast<uint32_t>(history.cards.size());
    history.cards.push_back({.id = std::to_string(index),
                             .node = fmt::format("node-{}", index / 8),
                             .index = index % 8,
                             .model = model,
                             .memory = cluster::find_card_model(model)->memory});
    return index;
  }

  Track& on(uint32_t card, const std::string& name, const Load& load, uint32_t mib,
            uint32_t first = 0, uint32_t end = kSteps) {
    const size_t slash = name.find('/');
    Track track{.card = card, .use = Use::kUnheld, .first = first};
    if (!name.empty()) {
      track.use = Use::kPod;
      track.holder = Holder{name.substr(0, slash), name.substr(slash + 1), "main"};
    }
    for (uint32_t step = first; step < std::min(end, history.steps); ++step) {
      track.samples.push_back({load(step), load(step), mib});
    }
    return history.tracks.emplace_back(std::move(track));
  }

  Track& pod(const std::string& name, const Load& load, uint32_t mib, uint32_t first = 0,
             uint32_t end = kSteps) {
    return on(card(), name, load, mib, first, end);
  }

  Advice advise(std::string_view config = "{}") const {
    const Result<Settings> settings = parse_settings(config, "advise.yaml");
    if (!settings) throw std::runtime_error(settings.error().message);
    return make_advice(history, *settings);
  }
};

const Verdict& verdict_on(const Advice& advice, std::string_view name) {
  const auto& all = advice.census.workloads;
  return advice.verdicts.at(std::ranges::find(all, name, &Workload::name) - all.begin());
}

std::string size_of(const Advice& advice, std::string_view name) {
  return to_string(verdict_on(advice, name).sizing.size);
}

TEST(AdviseOwner, IsGuessedFromThePodsName) {
  for (const auto& [pod, expected] : std::initializer_list<std::pair<std::string, std::string>>{
           {"embed-v2-6d9f7c58b4-2xkqz", "Deployment embed-v2"},
           {"reindex-29016120-w4k9d", "CronJob reindex"},
           {"web-55647896-w4k9d", "Deployment web"},
           {"train-q7x2m", "Job train"},
           {"sweep-12-q7x2m", "Job sweep"},
           {"bert-worker-3", "Job bert"},
           {"notebook-ana-0", "StatefulSet notebook-ana"},
           {"jupyter-alice", "Pod jupyter-alice"},
           {"run-20250303", "Pod run-20250303"},
           {std::string(50, 'a') + "-6d9f7c52xkqz", "Deployment " + std::string(50, 'a')},
           {std::string(49, 'a') + "-29016120w4k9d", "CronJob " + std::string(49, 'a')},
           {"-0", "Pod -0"}}) {
    const Owner owner = owner_of({.space = "a", .pod = pod});
    EXPECT_EQ(owner.kind + " " + owner.name, expected);
    EXPECT_TRUE(owner.is_guess);
  }
}

TEST(AdviseOwner, ThatTheMetricsNameBeatsThePodsName) {
  const Owner owner = owner_of({"a", "log-q7x2m", "main", "DaemonSet", "log"});
  EXPECT_EQ(owner.kind, "DaemonSet");
  EXPECT_FALSE(owner.is_guess);
  EXPECT_EQ(owner_of({"a", "p", "main", "ReplicaSet", "web-6d9f7c58b4"}).name, "web");
  EXPECT_EQ(owner_of({"a", "p", "main", "Job", "night-29016120"}).kind, "CronJob");
}

TEST(AdviseMeasure, GivesMeanPercentilePeakAndIdleHours) {
  Site site;
  Track& track = site.pod("a/web-0", [](uint32_t step) { return step < kDay ? 0 : 200; }, 1000);
  track.samples.back() = {200, 900, 3000};
  const Measured measured = site.advise().verdicts.at(0).measured;
  EXPECT_DOUBLE_EQ(measured.compute->mean, 100);
  EXPECT_EQ(measured.compute->p95, 200);
  EXPECT_EQ(measured.compute->peak, 900);
  EXPECT_EQ(measured.memory_mib->p95, 1000);
  EXPECT_EQ(measured.memory_mib->peak, 3000);
  EXPECT_DOUBLE_EQ(measured.hours, 48);
  EXPECT_DOUBLE_EQ(measured.idle_hours, 24);
}

TEST(AdviseCensus, PodsThatFollowEachOtherOnACardCountOnce) {
  Site site;
  const uint32_t card = site.card();
  for (uint32_t i = 0; i < 4; ++i) {
    site.on(card, fmt::format("a/night-2901612{}-w4k9d", i), steady(950), 9000, i * 72,
            i * 72 + 73);
  }
  site.pod("", steady(0), 0);
  const Advice advice = site.advise();
  EXPECT_EQ(advice.census.workloads.at(0).pods, 4);
  EXPECT_EQ(advice.census.workloads.at(0).replicas, 1);
  EXPECT_EQ(advice.needs[0].cards, 2);
  EXPECT_EQ(advice.needs[0].held, 1);
  EXPECT_EQ(advice.needs[0].after, 1);
  EXPECT_FALSE(advice.needs[0].price);
}

TEST(AdviseCensus, CardsThatCameAndWentCountAtTheirPeak) {
  Site site;
  site.pod("a/one-q7x2m", steady(950), 9000, 0, kDay);
  site.pod("b/two-q7x2m", steady(950), 9000, kDay, kSteps);
  const Advice advice = site.advise("prices: {other: 2}");
  EXPECT_EQ(advice.needs[0].cards, 1);
  EXPECT_EQ(advice.needs[0].price, 2 * 730);
  // Each needs the card in its turn, and only one can be promised.
  EXPECT_EQ(advice.quotas.at(0).guarantee(), 500);
  EXPECT_EQ(advice.quotas.at(1).limit, 1000);
}

TEST(AdviseCensus, ACardThatNoPodHoldsButSomethingUsesIsNotCountedAsFree) {
  Site site;
  site.pod("", steady(300), 9000);
  const Advice advice = site.advise();
  EXPECT_EQ(advice.needs[0].after, 1);
  EXPECT_THAT(advice.verdicts.at(0).sizing.reason, HasSubstr("no pod"));
  EXPECT_TRUE(make_manifests(advice).empty());
}

TEST(AdviseCensus, ACardInMigModeWhoseInstancesAreNotToldApartStaysAsItIs) {
  Site site{.model = "A100-40GB"};
  site.pod("", steady(100), 9000).use = Use::kCard;
  site.history.cards[0].is_mig = true;
  const Advice advice = site.advise();
  EXPECT_EQ(size_of(advice, "node-0/0"), "whole");
  EXPECT_EQ(advice.needs[0].after, 1);
  EXPECT_EQ(advice.needs[0].mig_after, 1);
}

TEST(AdviseClass, APodNamedLikeAJobsThatIdlesAlongForDaysIsAService) {
  Site site;
  const uint32_t end = site.history.steps = 6 * kDay;
  site.pod("a/daemon-q7x2m", daily(14, 200), 1000, 0, end);
  site.pod("a/long-q7x2m", steady(950), 1000, 0, end);
  site.pod("a/short-q7x2m", steady(200), 1000);
  const Advice advice = site.advise();
  EXPECT_EQ(verdict_on(advice, "a/daemon").classed.rank, Class::kOnline);
  EXPECT_EQ(verdict_on(advice, "a/long").classed.rank, Class::kBatch);
  EXPECT_EQ(verdict_on(advice, "a/short").classed.rank, Class::kBatch);
}

TEST(AdviseSize, AServiceThatFillsItsInstanceIsPointedOut) {
  Site site{.model = "A100-40GB"};
  site.pod("a/full-0", daily(14, 990), 2000).allocation = {Allocation::Kind::kMig, "1g.5gb", "1"};
  site.pod("a/calm-0", daily(14, 500), 2000).allocation = {Allocation::Kind::kMig, "1g.5gb", "1"};
  const Advice advice = site.advise();
  EXPECT_THAT(verdict_on(advice, "a/full").sizing.cautions, ElementsAre(HasSubstr("larger one")));
  EXPECT_THAT(verdict_on(advice, "a/calm").sizing.cautions, ElementsAre());
}

TEST(AdviseSize, AChosenShareThatHasNoRoomForItsHeadroomSaysSo) {
  Site site;
  site.pod("a/busy-q7x2m", steady(950), 1000);
  const Sizing sizing = site.advise("workloads: {a/busy: {isolation: mps}}").verdicts.at(0).sizing;
  EXPECT_EQ(sizing.size.compute_milli, kWholeCard);
  EXPECT_THAT(sizing.cautions, ElementsAre(HasSubstr("less headroom")));
}

TEST(AdviseSize, OneReadingDoesNotShowThatSomethingNeverHappens) {
  Site site;
  site.history.steps = 1;
  site.pod("a/chat-0", steady(0), 20'700);
  EXPECT_THAT(site.advise().verdicts.at(0).sizing.cautions, ElementsAre());
}

TEST(AdviseHistory, ThatNamesNoModelGetsTheFlagThatDoes) {
  Site site;
  site.pod("a/web-0", steady(100), 1000);
  site.history.cards[0].model = "";
  EXPECT_THAT(site.advise().warnings, Contains(HasSubstr("--card MODEL")));
}

TEST(AdviseSize, FollowsTheClassAndTheCard) {
  Site site;
  site.pod("a/web-6d9f7c58b4-2xkqz", daily(14, 300), 4096);
  site.pod("a/quiet-6d9f7c58b4-2xkqz", steady(10), 100 + 256);
  site.pod("a/job-q7x2m", steady(60), 4096);
  site.pod("a/busy-q7x2m", steady(900), 1000);
  site.model = "A100-40GB";
  site.pod("a/big-6d9f7c58b4-2xkqz", daily(14, 200), 4096);
  site.pod("a/wide-q7x2m", steady(100), 1000);
  site.pod("a/wide-q7x2m", steady(100), 1000);
  const Advice advice = site.advise();
  EXPECT_EQ(size_of(advice, "a/web"), "mps 5 GiB, 40%");
  EXPECT_THAT(verdict_on(advice, "a/web").sizing.cautions, Contains(HasSubstr("2.5 times")));
  EXPECT_EQ(size_of(advice, "a/quiet"), "mps 1 GiB, 20%");
  EXPECT_EQ(size_of(advice, "a/job"), "mps 5 GiB, 10%");
  EXPECT_EQ(size_of(advice, "a/busy"), "whole");
  EXPECT_EQ(size_of(advice, "a/big"), "mig 2g.10gb");
  EXPECT_EQ(size_of(advice, "a/wide"), "whole");
  EXPECT_EQ(advice.needs.at(1).mig_after, 1);
  EXPECT_EQ(size_of(site.advise("isolation: {online: mps}"), "a/big"), "mps 5 GiB, 25%");
  EXPECT_EQ(size_of(site.advise("workloads: {a/wide: {isolation: mps}}"), "a/wide"), "whole");
}

TEST(AdviseSize, MemoryTakenInAdvanceIsKeptUntilTheUserGivesASize) {
  Site site;
  site.pod("a/chat-6d9f7c58b4-2xkqz", steady(100), 20'700);
  const Sizing kept = site.advise().verdicts.at(0).sizing;
  EXPECT_EQ(kept.size.isolation, Isolation::kWhole);
  EXPECT_THAT(kept.cautions, Contains(HasSubstr("vLLM")));
  const Sizing told = site.advise("workloads: {a/chat: {memory: 8GiB}}").verdicts.at(0).sizing;
  EXPECT_EQ(told.size.mib, 8192);
  EXPECT_THAT(told.cautions, Contains(HasSubstr("take less before")));
}

TEST(AdviseSize, AnInstancesComputeIsAPartOfItsCard) {
  Site site{.model = "A100-40GB"};
  site.pod("a/job-q7x2m", steady(200), 2000).allocation = {Allocation::Kind::kMig, "3g.20gb", "1"};
  site.pod("a/full-q7x2m", steady(990), 2000).allocation = {Allocation::Kind::kMig, "1g.5gb", "1"};
  const Advice advice = site.advise();
  EXPECT_NEAR(verdict_on(advice, "a/job").measured.compute->mean, 85.6, 0.1);
  EXPECT_EQ(size_of(advice, "a/job"), "mig 1g.5gb");
  EXPECT_EQ(size_of(advice, "a/full"), "mig 1g.5gb");
}

TEST(AdviseSize, PodsThatShareACardInUnknownPartsAreSizedByTheirUse) {
  Site site;
  const uint32_t card = site.card();
  for (const char* name : {"a/one-q7x2m", "a/two-q7x2m"}) {
    site.on(card, name, steady(200), 4096).allocation = {.kind = Allocation::Kind::kPart,
                                                         .compute_milli = 0};
  }
  const Advice advice = site.advise();
  EXPECT_EQ(size_of(advice, "a/one"), "mps 5 GiB, 25%");
  EXPECT_EQ(advice.needs[0].held, 1);
  EXPECT_EQ(advice.needs[0].after, 1);
  EXPECT_EQ(site.advise("exclude: a/one").needs[0].after, 2);
}

TEST(AdviseSize, OddCardsAndInstancesAreStillCounted) {
  Site site;
  site.pod("a/huge-0", steady(100), 4'000'000'000);
  site.pod("a/odd-0", steady(100), 10).allocation = {
      .kind = Allocation::Kind::kPart, .isolation = "mig", .compute_milli = 0};
  site.history.cards[0].model = "";
  site.history.cards[0].memory = mebibytes(4'000'000'000);
  site.history.cards[1].memory = {};
  for (const Need& need : site.advise().needs) EXPECT_EQ(need.after, 1);
}

TEST(AdviseSize, WhatWasNotMeasuredOrSeenOnlyBrieflyKeepsItsCard) {
  Site site;
  site.pod("a/new-6d9f7c58b4-2xkqz", steady(100), 1000, kSteps - kHour);
  site.pod("a/blind-0", steady(Sample::kNoCompute), 1000);
  const Advice advice = site.advise();
  EXPECT_THAT(verdict_on(advice, "a/new").sizing.reason, HasSubstr("only 1 hour"));
  EXPECT_THAT(verdict_on(advice, "a/blind").sizing.reason, HasSubstr("compute was not measured"));
  EXPECT_EQ(advice.needs[0].after, 2);
  EXPECT_EQ(size_of(make_advice(site.history, {.insists = true}), "a/new"), "mps 1.3 GiB, 20%");
}

TEST(AdviseSize, AllContainersOfAPodGetOneIsolation) {
  Site site;
  site.pod("a/web-0", steady(100), 1000);
  site.pod("a/web-0", steady(990), 1000).holder->container = "side";
  const Advice advice = site.advise();
  ASSERT_EQ(advice.verdicts.size(), 2);
  EXPECT_EQ(advice.verdicts[0].sizing.size.isolation, Isolation::kWhole);
  EXPECT_THAT(make_manifests(advice).at(1).text,
              testing::AllOf(HasSubstr("name: \"main\""), HasSubstr("name: \"side\"")));
}

TEST(AdviseTurns, OnlyExperimentsWhosePeaksDoNotCoincideAreTimeSliced) {
  Site site;
  site.pod("a/jupyter-ana", daily(9, 900), 2000);
  site.pod("a/jupyter-bo", daily(14, 900), 2000);
  site.pod("a/jupyter-cy", daily(9, 900), 2000);
  const Advice advice = site.advise();
  EXPECT_EQ(size_of(advice, "a/jupyter-ana"), "time-slice 2.5 GiB, 5%");
  EXPECT_EQ(size_of(advice, "a/jupyter-bo"), "time-slice 2.5 GiB, 5%");
  EXPECT_EQ(size_of(advice, "a/jupyter-cy"), "whole");
  EXPECT_THAT(verdict_on(advice, "a/jupyter-cy").sizing.reason, HasSubstr("a/jupyter-ana"));
  EXPECT_EQ(advice.needs[0].after, 2);
  EXPECT_EQ(site.advise("isolation: {experiment: time-slice}").needs[0].after, 1);
}

TEST(AdviseHistory, ThatIsShortOrGappyIsDoubted) {
  Site site;
  Track& track = site.pod("a/web-0", steady(100), 1000);
  EXPECT_EQ(site.advise().doubt, "");
  EXPECT_THAT(site.advise().warnings, ElementsAre(HasSubstr("weekly peak")));
  std::fill_n(track.samples.begin() + 1, kDay, Sample());
  EXPECT_THAT(site.advise().doubt, HasSubstr("only 50%"));
  track.samples.resize(site.history.steps = 1);
  const Advice advice = site.advise();
  EXPECT_THAT(advice.doubt, HasSubstr("single moment"));
  EXPECT_THAT(to_text(site.history, advice), HasSubstr("might need 1 card"));
}

TEST(AdviseSettings, TheLastRuleThatMatchesCountsAndOneThatMatchesNothingIsReported) {
  Site site;
  site.pod("a/web-0", steady(100), 1000);
  site.pod("a/db-0", steady(100), 1000);
  const Advice advice = site.advise(
      "workloads: {'a/*': {class: batch}, '*/w*b': {class: experiment}, a/wbe: {class: batch}}\n"
      "exclude: a/db");
  EXPECT_EQ(verdict_on(advice, "a/web").classed.rank, Class::kExperiment);
  EXPECT_EQ(verdict_on(advice, "a/db").classed.rank, Class::kBatch);
  EXPECT_EQ(size_of(advice, "a/db"), "whole");
  EXPECT_THAT(advice.warnings, Contains(HasSubstr("\"a/wbe\"")));
  EXPECT_THAT(make_manifests(advice).back().text, Not(HasSubstr("db")));
}

TEST(AdviseSettings, ANamespaceThatIsWhollyExcludedIsNotOptedIn) {
  Site site;
  site.pod("a/web-0", steady(100), 1000);
  site.pod("kube-system/probe-0", steady(100), 1000);
  const Advice advice = site.advise("exclude: [kube-system/*]");
  EXPECT_EQ(advice.needs[0].after, 2);
  for (const Manifest& file : make_manifests(advice))
    EXPECT_THAT(file.text, Not(HasSubstr("kube-system")));
}

TEST(AdviseSettings, AnErrorNamesItsPlaceAndCause) {
  for (const auto& [text, words] : std::initializer_list<std::pair<std::string, std::string>>{
           {"hedroom: 5%", "headroom"},
           {"workloads: {a/b: {class: gold}}", "online"},
           {"workloads: {a/b: {isolation: vgpu}}", "time-slice"},
           {"workloads: {a/b: {memory: 8}}", "memory"},
           {"tenants: {a: [x], b: [x]}", "already in \"a\""},
           {"tenants: {My Team: [x]}", "small letters"},
           {"prices: {L4: 1, NVIDIA L4: 2}", "second price"},
           {"currency: $", "EUR"}}) {
    const Result<Settings> settings = parse_settings(text, "f.yaml");
    ASSERT_FALSE(settings) << text;
    EXPECT_THAT(settings.error().message, testing::AllOf(HasSubstr("f.yaml:1"), HasSubstr(words)));
  }
}

TEST(AdviseManifests, NamesThatKubernetesWouldRefuseReachNoFileAndNoMarkup) {
  Site site;
  site.pod("a/$(evil)<b>-0", steady(100), 1000);
  site.pod("../evil-0", steady(100), 1000);
  site.pod("a/web-0", steady(100), 1000).holder->container = "evil\n";
  site.pod("no/" + std::string(251, 'x') + "-0", steady(100), 1000);
  const Advice advice = site.advise();
  const std::vector<Manifest> files = make_manifests(advice);
  ASSERT_EQ(files.size(), 3);
  for (const auto& [path, text] : files) {
    EXPECT_LT(path.size(), 255);
    EXPECT_THAT(path + text, Not(HasSubstr("evil")));
  }
  EXPECT_THAT(files[0].text, HasSubstr("[\"no\"]"));
  EXPECT_THAT(to_html(site.history, advice), Not(HasSubstr("(evil)<b>")));
}

TEST(AdvisePacking, CountsTheRoomThatSizesAndIsolationsStrand) {
  const Model model{.name = "L4", .usable_mib = 22'000, .node_cards = 8};
  const auto shares = [](size_t count, uint32_t milli) {
    return std::vector<Piece>(count, {{Isolation::kMps, 1024, milli}});
  };
  EXPECT_EQ(cards_needed({}, model), 0);
  EXPECT_EQ(cards_needed(shares(8, 250), model), 2);
  EXPECT_EQ(cards_needed(shares(3, 550), model), 3);
  EXPECT_EQ(cards_needed(shares(1024, 250), model), 256);
  std::vector<Piece> mixed = shares(1, 100);
  mixed.push_back({{Isolation::kTimeSlice, 1024, 100}});
  mixed.emplace_back(Size(), 2);
  EXPECT_EQ(cards_needed(mixed, model), 4);
}

Site random_site(std::mt19937& random) {
  const auto below = [&](uint32_t end) { return static_cast<uint32_t>(random() % end); };
  Site site{.model = below(2) == 0 ? "L4" : "A100-40GB"};
  constexpr std::array kNames{"t{}/web{}-6d9f7c58b4-2xkq{}", "t{}/job{}-q7x2{}",
                              "t{}/notebook-n{}-{}"};
  for (uint32_t i = 0, count = 3 + below(10); i < count; ++i) {
    const uint32_t kind = below(3);
    const uint32_t tenant = below(3);
    // Drawn apart, since compilers evaluate arguments in different orders.
    const uint32_t level = below(900);
    const Load load = kind == 1 ? steady(level) : daily(below(6), 50 + level);
    const uint32_t mib = 500 + below(12'000);
    for (uint32_t pod = 0, pods = 1 + below(2); pod < pods; ++pod) {
      site.pod(fmt::format(fmt::runtime(kNames.at(kind)), tenant, i, 4 + pod), load, mib);
    }
  }
  return site;
}

cluster::Scheduler scheduler_for(const Model& model, const Need& need) {
  std::vector<cluster::NodeSpec> nodes;
  for (uint32_t i = 0; i < need.after; ++i) {
    if (i % 8 == 0) nodes.push_back({.name = std::to_string(i), .cpu_milli = 1, .host_mib = 1});
    nodes.back().cards.push_back({model.name, model.usable_mib});
    if (i < need.mig_after) nodes.back().cards.back().profiles = model.profiles;
  }
  const cluster::Fleet fleet = *cluster::Fleet::make(nodes);
  return {fleet,
          *cluster::Tenants::make({{.name = "all"}}, fleet.models()),
          {},
          std::make_unique<cluster::LeastWaste>(fleet)};
}

// As a patch puts it.
cluster::Ask ask_for(const Size& size) {
  cluster::Ask ask{.cards = 1, .isolation = size.isolation, .profile = size.profile};
  if (size.isolation == Isolation::kWhole || size.isolation == Isolation::kMig) return ask;
  ask.card_mib = size.mib;
  ask.compute_milli = size.compute_milli;
  return ask;
}

// Each pod is a track with its size. Returns whether all of them started.
bool start_and_end(const History& history, const std::vector<std::pair<uint32_t, Size>>& pods,
                   cluster::Scheduler& scheduler) {
  std::map<std::pair<cluster::NodeId, uint8_t>, std::array<uint32_t, kSteps>> loads;
  for (const auto& [track, size] : pods) {
    EXPECT_TRUE(scheduler.submit({.id = cluster::PodId{track}, .ask = ask_for(size)}, Time()));
    const std::vector<cluster::Action> actions = scheduler.decide(Time());
    if (actions.size() != 1) return false;
    const cluster::Placement& place = std::get<cluster::Start>(actions[0]).placement;
    auto& load = loads[{place.node, place.seats[0].card}];
    for (uint32_t step = 0; step < kSteps; ++step) {
      load.at(step) += history.tracks[track].samples[step].compute;
    }
    EXPECT_LE(std::ranges::max(load), kWholeCard);
  }
  for (const auto& [track, size] : pods) scheduler.end(cluster::PodId{track});
  return true;
}

TEST(AdviseProperty, TheSchedulerFitsThePodsAsAppliedAndMostlyShuffledAndOverfillsNoCard) {
  // Advice tries some orders, and not all.
  int unlucky_orders = 0;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::mt19937 random(seed);
    const Site site = random_site(random);
    const Advice advice = site.advise();
    std::vector<std::pair<uint32_t, Size>> pods;
    for (const auto& [workload, verdict] :
         std::views::zip(advice.census.workloads, advice.verdicts)) {
      EXPECT_GE(verdict.sizing.size.mib, verdict.measured.memory_mib->peak);
      for (const uint32_t track : workload.tracks) pods.emplace_back(track, verdict.sizing.size);
    }
    cluster::Scheduler scheduler = scheduler_for(advice.census.models[0], advice.needs[0]);
    std::ranges::stable_sort(pods, std::greater(), [&](const auto& pod) {
      return charge_of(pod.second, advice.census.models[0]);
    });
    ASSERT_TRUE(start_and_end(site.history, pods, scheduler));
    std::ranges::shuffle(pods, random);
    unlucky_orders += start_and_end(site.history, pods, scheduler) ? 0 : 1;
    int64_t guaranteed = 0;
    for (const Quota& quota : advice.quotas) {
      guaranteed += quota.guarantee();
      EXPECT_EQ(quota.guarantee(), quota.after);
      EXPECT_GE(quota.limit, quota.after);
    }
    EXPECT_LE(guaranteed, advice.needs[0].after * kWholeCard);
  }
  EXPECT_LE(unlucky_orders, 2);
}

}  // namespace
}  // namespace rateio::plan::advise::advice_test
