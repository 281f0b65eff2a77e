#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "cluster/mig.h"
#include "config/scratch_folder.h"
#include "plan/sharing/comparison.h"
#include "plan/sharing/cover.h"
#include "plan/sharing/servers.h"

namespace rateio::plan::sharing::sharing_test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

std::span<const cluster::MigProfile> a100() {
  return cluster::find_card_model("A100-80GB")->profiles;
}

TEST(Layouts, OfMigAreTheLegalOnes) {
  const cluster::MigRules rules(a100());
  std::set<std::multiset<uint32_t>> shapes;
  for (const Layout& layout : mig_layouts(a100(), {true, false, true, true, true, true})) {
    cluster::Slices taken = 0;
    std::multiset<uint32_t> shape;
    for (const Slot& slot : layout) {
      EXPECT_TRUE(rules.allows(taken, slot.size, slot.start));
      taken |= rules.slices_of(slot.size, slot.start);
      shape.insert(a100()[slot.size].compute_slices);
    }
    shapes.insert(shape);
  }
  EXPECT_TRUE(shapes.contains({3, 4}) && shapes.contains({2, 2, 3}) && shapes.contains({3, 3}));
  EXPECT_TRUE(shapes.contains({1, 1, 1, 1, 1, 1, 1}));
  EXPECT_FALSE(shapes.contains({1, 3, 3}));
}

// Adds a card at a time, in every layout and with every model on each of its parts.
uint32_t fewest_by_brute_force(const Cover& cover, const std::vector<int>& twelfths) {
  std::set<std::vector<int>> reached{std::vector<int>(cover.models)};
  uint32_t cards = 0;
  for (; !reached.contains(std::vector<int>(cover.models, 12)); ++cards) {
    std::set<std::vector<int>> next;
    for (const Layout& layout : cover.layouts) {
      std::set<std::vector<int>> states = reached;
      for (const Slot& slot : layout) {
        for (const std::vector<int>& before : std::set(states)) {
          for (size_t i = 0; i < cover.uses.size(); ++i) {
            if (cover.uses[i].size != slot.size) continue;
            std::vector<int> after = before;
            after[cover.uses[i].model] = std::min(12, after[cover.uses[i].model] + twelfths[i]);
            states.insert(after);
          }
        }
      }
      next.merge(states);
    }
    reached = next;
  }
  return cards;
}

void expect_covers(const Cover& cover, const Covering& covering) {
  std::vector<double> served(cover.models);
  std::vector<int64_t> empty(cover.widths.size());
  for (size_t i = 0; i < cover.layouts.size(); ++i) {
    for (const Slot& slot : cover.layouts[i]) empty[slot.size] += covering.cards[i];
  }
  for (size_t i = 0; i < cover.uses.size(); ++i) {
    served[cover.uses[i].model] += covering.parts[i] * cover.uses[i].share;
    empty[cover.uses[i].size] -= covering.parts[i];
  }
  EXPECT_THAT(served, testing::Each(testing::Ge(1 - 1e-9)));
  EXPECT_THAT(empty, testing::Each(testing::Ge(0)));
}

TEST(Cover, TakesAsFewCardsAsBruteForceAndStaysValidWithNoTime) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    load::Random random(seed);
    Cover cover{.models = 2 + seed % 2, .widths = {1, 1, 2, 3, 4, 7}};
    std::vector<int> twelfths;
    std::vector<bool> wanted(cover.widths.size());
    for (size_t model = 0; model < cover.models; ++model) {
      for (size_t size = random() % 5; size < wanted.size(); size += 1 + random() % 3) {
        twelfths.push_back(static_cast<int>(2 + random() % (size_t{2} * cover.widths[size])));
        cover.uses.push_back({model, size, twelfths.back() / 12.0});
        wanted[size] = true;
      }
    }
    cover.layouts = mig_layouts(a100(), wanted);
    const uint32_t fewest = fewest_by_brute_force(cover, twelfths);
    const Covering covering = solve_cover(cover, 10min);
    expect_covers(cover, covering);
    EXPECT_EQ(std::ranges::fold_left(covering.cards, 0U, std::plus()), fewest);
    EXPECT_EQ(covering.least_cards, fewest);
    const Covering hurried = solve_cover(cover, 1ns);
    expect_covers(cover, hurried);
    EXPECT_LE(hurried.least_cards, fewest);
  }
}

Server server_with(const Traffic& traffic, Duration run, Duration slo) {
  return {.stream = {&traffic}, .slo = slo, .timing = {serving::Curve({{1, run}})}};
}

TEST(Servers, WaitAsQueueingTheorySays) {
  const Traffic traffic({.model = "a", .rate = 70}, 1, 100'000, 1);
  const Outcome outcome = simulate_alone(server_with(traffic, 10ms, 1s), {0, 1400}, 1);
  // M/D/1 at 70%: a run, and 0.7 / (2 * 0.3) of one in the queue.
  EXPECT_NEAR(to_seconds(outcome.latency.mean()), 0.02167, 0.001);
}

TEST(Servers, KeepUpOnlyByBatching) {
  const Traffic traffic({.model = "a", .rate = 500}, 1, 10'000, 1);
  Server server{.stream = {&traffic},
                .slo = 50ms,
                .timing = {serving::Curve({{1, 10ms}, {32, 20ms}})},
                .batch = 32};
  EXPECT_TRUE(keeps_slo_alone(server, {1, 20}, 1));
  server.batch = 4;
  EXPECT_FALSE(keeps_slo_alone(server, {1, 20}, 1));
}

TEST(Servers, InTimeSlicesPayForEachOthersTurnsAndForTheSwitches) {
  const Traffic traffic({.model = "a", .rate = 1}, 0, 100, 1);
  const std::vector servers(2, server_with(traffic, 10ms, 1s));
  const Assumptions assumed{.switch_time = 1ms};
  const serving::Served served = simulate_time_slices(servers, {0.5, 20}, assumed);
  // Ten turns of 2 ms, and a switch before each.
  EXPECT_NEAR(to_seconds(served.models[0].latency.mean()), 0.030, 0.0011);
  EXPECT_NEAR(to_seconds(served.models[1].latency.mean()), 0.027, 0.0011);
  const serving::Served alone = simulate_time_slices({servers.data(), 1}, {0.5, 20}, assumed);
  EXPECT_NEAR(to_seconds(alone.models[0].latency.mean()), 0.010, 1e-6);
}

TEST(Search, FindsAThresholdFromBelow) {
  for (const double threshold : {0.001, 0.3, 0.95}) {
    const double found = highest_that_holds(0, 1, [&](double x) { return x <= threshold; });
    EXPECT_TRUE(found <= threshold && found * 1.02 >= threshold) << found;
  }
  EXPECT_EQ(highest_that_holds(0.2, 1, [](double) { return false; }), 0.2);
}

Problem random_problem(uint64_t seed) {
  load::Random random(seed);
  serving::Profiles profiles;
  std::vector<Workload> workloads;
  for (const std::string name : {"a", "b", "c"}) {
    serving::Profile& profile = profiles.models.emplace_back(name);
    const double each = 0.001 * static_cast<double>(1 + random() % 10);
    const Bytes memory = mebibytes(1000 + random() % 40'000);
    for (const uint32_t slices : {1, 2, 3, 7}) {
      for (const uint32_t batch : {1, 8}) {
        const double run = 0.002 + each * batch / slices;
        profile.rows.push_back({slices, batch, 1, batch / run, scaled(1s, run), 0.05, memory});
      }
    }
    workloads.push_back({name, name, static_cast<double>(1 + random() % 12) / each,
                         scaled(1s, 0.01 + each * static_cast<double>(2 + random() % 30))});
  }
  std::vector<std::string> warnings;
  return *make_problem(workloads, profiles, {"A100-80GB"}, {.requests = 1000, .seed = seed},
                       warnings);
}

void expect_sound(const Problem& problem, const Option& option) {
  std::vector<double> shares(problem.services.size());
  std::vector<Bytes> memory(option.cards);
  std::vector<uint32_t> percent(option.cards);
  for (const Replica& replica : option.replicas) {
    shares[replica.service] += replica.share;
    memory.at(replica.card) = memory.at(replica.card) + replica.memory;
    percent[replica.card] += replica.percent;
    EXPECT_GE(replica.memory, *replica.row.memory);
  }
  EXPECT_THAT(shares, testing::Each(testing::DoubleNear(1, 1e-6)));
  EXPECT_THAT(memory, testing::Each(testing::Le(*problem.hardware.memory)));
  EXPECT_THAT(percent, testing::Each(testing::AllOf(testing::Gt(0), testing::Le(101))));
}

TEST(Plans, ServeEveryRequestWithinTheCardsAndTheSlos) {
  for (uint64_t seed = 1; seed <= 6; ++seed) {
    const Problem problem = random_problem(seed);
    std::map<Strategy, uint32_t> cards;
    for (size_t i = 0; i < kStrategyNames.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << kStrategyNames[i]);
      const Option option = plan_option(problem, static_cast<Strategy>(i));
      ASSERT_TRUE(option.meets_slo()) << option.obstacle;
      expect_sound(problem, option);
      cards[option.strategy] = option.cards;
    }
    for (const Strategy shared : {Strategy::kMig, Strategy::kMps, Strategy::kTimeSlice}) {
      EXPECT_LE(cards[shared], cards[Strategy::kDedicated]) << seed;
    }
  }
}

TEST(Recommendation, PaysALittleForIsolationAndNeverMissesAnSlo) {
  const auto choice = [](Assumptions assumed, uint32_t mig_cards, uint64_t pool_on_time) {
    Comparison comparison{.options = {{.strategy = Strategy::kMig, .cards = mig_cards},
                                      {.strategy = Strategy::kPool, .cards = 10}}};
    comparison.options[1].scores.emplace_back().add({.requests = 100, .on_time = pool_on_time}, 1);
    recommend({.assumptions = assumed}, comparison);
    return comparison.recommended;
  };
  EXPECT_EQ(choice({}, 11, 99), Strategy::kMig);
  EXPECT_EQ(choice({}, 12, 99), Strategy::kPool);
  EXPECT_EQ(choice({}, 12, 98), Strategy::kMig);
  EXPECT_EQ(choice({.isolation = Isolation::kProcess}, 30, 100), Strategy::kMig);
}

class Workloads : public config::ScratchFolder {
 protected:
  // "RATE SLO" of the first row, or the error.
  std::string read(std::string_view text) {
    const auto workloads = read_workloads({write("w.csv", text)}, warnings);
    if (!workloads) return workloads.error().message;
    return fmt::format("{:g} {:g}", workloads->front().rate, to_seconds(workloads->front().slo));
  }

  std::vector<std::string> warnings;
};

TEST_F(Workloads, ReadTheSameInAnyUnitOrNotation) {
  for (const std::string_view text :
       {"model,rate,slo_ms\na,1200,418.5", "Model;QPS;SLO (ms)\na;1 200;418,5",
        "name,Requests per minute,SLO (s)\na,72000,0.4185", "model,rps,slo\na,\"1,200\",418.5ms",
        "Q3\nmodel,rate,latency\n,req/s,ms\na,1.2E+03,418.5\nTotal,1200,",
        "model;rate (req/h);slo_ms\na;4.320.000,0;418.5",
        "model,rate,slo_s\na,1200 req/s,418.5 ms"}) {
    EXPECT_EQ(read(text), "1200 0.4185") << text;
  }
}

TEST_F(Workloads, AreRefusedWhereTheyCouldBeMisread) {
  for (const auto& [text, fault] : std::map<std::string, std::string>{
           {"model,rate,slo\na,1,50", "head the column slo_ms"},
           {"model,rate,slo (hours)\na,1,50", "no unit that is known"},
           {"model;rate;slo_ms\na;1.200;50", "may be in thousands"},
           {"model,rate,slo_ms\na,1.5k rps,50", "no unit that is known"},
           {"model,rate,slo_ms\na,-1,50", "row 2, column \"rate\": must be a number"},
           {"model,rate,slo_ms\na,1,0", "from 1 us to 1 h"},
           {"model,rate,slo_ms\na,1,5\na,2,5", "is there twice"},
           {"model,rate,slo_ms\na,0,5", "has no model with requests"},
           {"model,slo_ms\na,5", "lacks the column rate"}}) {
    EXPECT_THAT(read(text), HasSubstr(fault)) << text;
  }
}

TEST_F(Workloads, WithALongTraceArePlannedForItsBusiestStretch) {
  std::string times = "time\n";
  for (size_t i = 0; i < 1000; ++i) times += fmt::format("{}\n", i);
  for (size_t i = 0; i < kLongestTrace; ++i)
    times += fmt::format("{}.{:02}\n", 1000 + i / 100, i % 100);
  write("t.csv", times);
  EXPECT_EQ(read("model,slo_ms,trace\na,1000,t.csv"), "100 1");
  EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("busiest 30000 of its 31000")));
}

}  // namespace
}  // namespace rateio::plan::sharing::sharing_test
