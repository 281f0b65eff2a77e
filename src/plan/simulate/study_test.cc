#include "plan/simulate/study.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "config/scratch_folder.h"
#include "plan/simulate/fairness.h"
#include "plan/simulate/read_scenario.h"
#include "plan/simulate/reshape.h"

namespace rateio::plan::simulate::study_test {
namespace {

using namespace std::chrono_literals;
using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;

struct Simulation : config::ScratchFolder {
  using ScratchFolder::write;

  Simulation() { current = this; }
  static inline const Simulation* current = nullptr;
};

// Each text goes on from the columns that every file has.
struct Files {
  std::string nodes = "\nn,32000,1000,1,L4";
  std::string pods;
  std::string config;
  Sources sources;

  Result<Scenario> read(bool has_times = false) {
    const auto& folder = *Simulation::current;
    sources.nodes = folder.write("nodes.csv", "sn,cpu_milli,memory_mib,gpu,model" + nodes);
    sources.pods = folder.write("pods.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli" + pods);
    sources.config = folder.write("config.yaml", config);
    sources.has_times = has_times;
    std::vector<std::string> warnings;
    return read_scenario(sources, warnings);
  }
  std::string error(bool has_times = false) {
    const Result<Scenario> scenario = read(has_times);
    return scenario ? "none" : scenario.error().message;
  }
  Outcome run(Mode mode, Policy policy = Policy::kRateio) {
    Result<Scenario> scenario = read(mode == Mode::kReplay);
    EXPECT_TRUE(scenario) << scenario.error().message;
    return run_study(std::move(scenario).value(), {mode, {policy}}).value().outcomes[0][0];
  }
};

using Reading = Simulation;
using Reshape = Simulation;
using Fill = Simulation;
using Replay = Simulation;

TEST_F(Reading, ABadPodIsNamedByItsRowAndColumn) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"\na,1,1,1,1001", R"("gpu_milli": must be a whole number from 0 to 1000)"},
      {"\na,1,1,1,0", R"("gpu_milli": is 0, but the pod asks for a card)"},
      {"\na,1,1,0,500", R"("num_gpu": the pod asks for a part of each card, but for no cards)"},
      {",qos\na,1,1,1,1,fast", R"("qos": "fast" is none of)"},
      {",nodes\na,1,1,1,1,n|m", R"("nodes": there is no node "m")"},
      {",priority\na,1,1,1,1,high", R"("priority": must be a whole number)"},
      {",max_runtime\na,1,1,1,1,soon", R"("max_runtime": must be seconds)"},
      {",mig_profile\na,1,1,1,500,1g.5gb", R"("mig_profile": the pod )"},
      {",tenant\na,1,1,1,1,adds",
       R"("tenant": the config has no tenant "adds"; did you mean "ads")"},
      {",tenant\na,1,1,1,1,all", R"("tenant": "all" has tenants under it)"}};
  for (const auto& [pods, error] : cases) {
    EXPECT_THAT((Files{.pods = pods, .config = "tenants: {all: {tenants: {ads: }}}"}.error()),
                HasSubstr("pods.csv: row 2, column " + error));
  }
  EXPECT_THAT((Files{.pods = ",gang,class\na,1,1,1,1,g,batch\nb,1,1,1,1,g,online"}.error()),
              HasSubstr(R"(row 3, column "gang": the pod differs in class or priority from "a")"));
}

TEST_F(Reading, NodesMustMakeSense) {
  const auto error = [](std::string nodes) {
    return Files{std::move(nodes), ",gpu_memory_mib\na,1,1,1,,100"}.error();
  };
  EXPECT_THAT(error("\nn,1,1,1,L4\nN,1,1,1,L4"),
              HasSubstr(R"(row 3, column "sn": "N" is in row 2 too)"));
  EXPECT_THAT(error("\nn,1,1,0,"), HasSubstr("has no node with a card"));
  EXPECT_THAT(error(",mig_cards\nn,1,1,1,L4,1"), HasSubstr(R"("L4" has no MIG)"));
  EXPECT_THAT(error("\nn,1,1,1,G2"), HasSubstr(R"(the memory of "G2" is not known)"));
  EXPECT_EQ(error(",gpu_memory_mib\nn,1,1,1,G2,4096"), "none");
  EXPECT_EQ(error(",gpu_memory_mib,mig\nn,1,1,1,A100,81920,yes"), "none");
  EXPECT_THAT(error(",gpu_memory_mib,mig\nn,1,1,1,A100-80GB,40960,1"),
              HasSubstr("is less than the MIG instances"));
}

TEST_F(Reading, TimesAreReadInTheOneWayThatSuitsThemAll) {
  const auto files = [](const std::string& a, const std::string& b) {
    return Files{.pods = ",creation_time,deletion_time\na,1,1,1,1," + a + "\nb,1,1,1,1," + b};
  };
  for (const auto& [a, b] : {std::pair("100,3700", "86500.0,"),
                             {R"("1,000","4,600")", R"("87,400",)"},
                             {"12/01/2024 10:00,12/01/2024 11:00", "13/01/2024 10:00,"}}) {
    const Scenario scenario = files(a, b).read(true).value();
    EXPECT_EQ(scenario.jobs[0].run, 1h) << a;
    EXPECT_EQ(scenario.jobs[1].arrival, 24h) << a;
  }
  EXPECT_THAT(files("01/02/2024 10:00,", "02/02/2024 10:00,").error(true),
              HasSubstr("may have the day or the month first"));
  EXPECT_THAT(files("0,1", "5,4").error(true),
              HasSubstr(R"(row 3, column "deletion_time": "4" is before)"));
  EXPECT_THAT(files("0,1", "1700000000000,").error(true),
              HasSubstr(R"(row 3, column "creation_time")"));
}

TEST_F(Reading, QuotasAreCardsOrPartsOfAllOrOfAModel) {
  Files files{"\nn,1,1,8,L4\nm,1,1,2,T4", "\na,1,1,1,1",
              "tenants: {a: {guarantee: {l4: 25%, any: 1.5}, limit: 50%}}\nmin_run: off\ngrace: 0"};
  const Scenario scenario = files.read().value();
  const std::vector<std::string> models{"L4", "T4"};
  const auto tenants = cluster::Tenants::make(scenario.tenants, models).value();
  EXPECT_EQ(tenants.guarantee({}, 0).cards(), 2);
  EXPECT_EQ(tenants.guarantee({}, std::nullopt).cards(), 1.5);
  EXPECT_EQ(tenants.limit({}, std::nullopt), cluster::kOneCard * 5);
  EXPECT_EQ(scenario.rules.min_run, std::nullopt);
  EXPECT_EQ(scenario.grace, 0s);
  files.config = "tenants: {a: {guarantee: 3, limit: 2}}";
  EXPECT_THAT(files.error(), HasSubstr("is guaranteed 3 cards, but limited to 2"));
}

TEST_F(Reshape, AResizedClusterKeepsItsMixAndEachPodItsNodes) {
  Files files{"\na,1,1,8,L4\nb,1,1,2,T4\nc,1,1,2,T4", ",nodes\np,1,1,1,1,a"};
  files.sources.cards = 36;
  const Scenario larger = files.read().value();
  EXPECT_EQ(larger.nodes.size(), 9);
  EXPECT_EQ(count_cards(larger.nodes), 36);
  ASSERT_EQ(larger.pods[0].nodes->size(), 3);
  EXPECT_EQ(larger.nodes[index_of(larger.pods[0].nodes->back())].name, "a~3");
  files.sources.cards = 3;
  EXPECT_EQ(count_cards(files.read().value().nodes), 4);
  files.nodes = ",gpu_memory_mib\na,1,1,2,G2,10\nb,1,1,2,G2,10\nc,1,1,2,G2,20\nd,1,1,2,G2,20";
  EXPECT_EQ(files.read().value().nodes[1].name, "c");
}

TEST_F(Reshape, InflationStopsJustShortOfTheLoadAndKeepsGangsWhole) {
  const Scenario scenario =
      Files{"\nn,1,1,50,L4", ",gang\na,0,0,1,250\nb,0,0,1,1000,g\nc,0,0,2,1000,g"}.read().value();
  const cluster::Fleet fleet = cluster::Fleet::make(scenario.nodes).value();
  for (const double load : {0.06, 1.3}) {
    const Scenario made = inflated(scenario, fleet, load, 1).value();
    const double asked =
        std::ranges::fold_left(demands_of(made, fleet), cluster::Amount(), std::plus()).cards();
    EXPECT_THAT(50 * load - asked, testing::AllOf(testing::Ge(0), testing::Le(3)));
    for (const Job& job : made.jobs) EXPECT_EQ(job.pods.size(), made.pods[job.pods[0]].gang_size);
  }
}

TEST_F(Fill, StrandedRoomIsWeighedByThePodsThatCannotUseIt) {
  // 40% is left. Two of the four are too large for it, and one lacks the CPU.
  const Outcome outcome =
      Files{.pods = "\na,20000,1,1,600\nb,1,1,1,600\nc,20000,1,1,300\nd,1,2000,1,300\ne,1,1,1,1"}
          .run(Mode::kFill);
  EXPECT_EQ(outcome.all.started, 2);
  EXPECT_DOUBLE_EQ(outcome.all.allocated, 0.601);
  EXPECT_DOUBLE_EQ(outcome.room.fragments, 0.399 / 2);
  EXPECT_DOUBLE_EQ(outcome.room.host, 0.399 / 4);
  EXPECT_THAT(outcome.allocated_at_capacity, testing::Optional(DoubleEq(0.6)));
  EXPECT_EQ(outcome.blocked.at(cluster::Blocker::kCards).pod, "b");
  EXPECT_EQ(outcome.blocked.at(cluster::Blocker::kImpossible).pod, "d");
}

TEST_F(Fill, BestFitTakesTheTightestPlaceAndFgdTheOneThatLeavesUsableRoom) {
  Files files{"\nx,32000,1000,1,L4\ny,32000,1000,1,L4",
              ",nodes\na,0,0,1,500,x\nb,0,0,1,200,y\nc,0,0,1,300"};
  for (int i = 0; i < 50; ++i) files.pods += "\nlater,0,0,1,500";
  EXPECT_EQ(files.run(Mode::kFill, Policy::kBestFit).spots[2].node, "x");
  EXPECT_EQ(files.run(Mode::kFill, Policy::kFgd).spots[2].node, "y");
}

TEST_F(Replay, PodsWaitForThoseBeforeThem) {
  const Outcome outcome =
      Files{.pods =
                ",creation_time,duration\na,1,1,1,1000,0,1h\nb,1,1,1,500,1800,90min\n"
                "never,1,1,2,1000,0,1h"}
          .run(Mode::kReplay);
  EXPECT_EQ(outcome.all.started, 2);
  EXPECT_EQ(outcome.all.waits.max(), 30min);
  EXPECT_EQ(outcome.last_end, 150min);
  // Of the trace's own two hours.
  EXPECT_DOUBLE_EQ(outcome.all.allocated, 0.75);
  EXPECT_DOUBLE_EQ(outcome.all.asked, 0.875);
  EXPECT_EQ(outcome.blocked.at(cluster::Blocker::kImpossible).pod, "never");
}

TEST_F(Replay, AnOwnerReclaimsAndTheBorrowersGangStartsAgain) {
  Files files{
      "\nn,32000,1000,2,L4",
      ",tenant,gang,creation_time,duration\ng0,1,1,1,1000,lab,g,0,2h\ng1,1,1,1,1000,lab,g,0,1h\n"
      "own,1,1,1,1000,ads,,60,1h",
      "tenants: {ads: {guarantee: 1}, lab: }\nmin_run: 29min\ngrace: 1min"};
  const Outcome outcome = files.run(Mode::kReplay);
  EXPECT_EQ(outcome.evictions.at(cluster::Cause::kReclaim), 2);
  EXPECT_DOUBLE_EQ(outcome.tenants[1].lost_card_hours, 1);
  EXPECT_EQ(outcome.tenants[0].waits.max(), 29min);
  EXPECT_EQ(outcome.tenants[1].waits.max(), 1h);
  EXPECT_EQ(outcome.last_end, 210min);
  EXPECT_EQ(outcome.all.pods, 3);
  files.config = "tenants: {ads: {guarantee: 1}, lab: }\nmin_run: off";
  EXPECT_EQ(files.run(Mode::kReplay).tenants[0].waits.max(), 119min);
}

TEST_F(Replay, AJobThatCouldNeverStartIsDroppedAndAsksForNothing) {
  for (const char* never :
       {"\nb,1,1,2,1000,lab,g,0,1h\nc,1,1,1,1000,lab,g,0,1h", "\nb,1,1,2,1000,ads,,0,1h"}) {
    const Outcome outcome =
        Files{
            "\nn,32000,1000,2,L4",
            std::string(",tenant,gang,creation_time,duration\na,1,1,1,1000,ads,,0,1:00:00") + never,
            "tenants: {ads: {limit: 1}, lab: }"}
            .run(Mode::kReplay);
    EXPECT_EQ(outcome.all.started, 1);
    EXPECT_EQ(outcome.all.asked, 1);
    EXPECT_THAT(outcome.blocked.at(cluster::Blocker::kImpossible).text,
                HasSubstr("even on the empty cluster"));
  }
}

TEST_F(Replay, APodWithNoEndLastsAsLongAsTheOthers) {
  const Scenario scenario = Files{.pods =
                                      ",creation_time,duration,max_runtime,gang\na,1,1,1,1,0,,0,"
                                      "None\nb,1,1,1,1,3600,5h,,None"}
                                .read(true)
                                .value();
  ASSERT_EQ(scenario.jobs.size(), 2);
  EXPECT_EQ(scenario.jobs[0].run, 6h);
}

TEST_F(Fill, ACardIsNeverMoreThanFull) {
  const Outcome outcome =
      Files{",gpu_memory_mib\nn,9,9,1,G2,1000", ",gpu_memory_mib\na,1,1,1,900,100\nb,1,1,1,100,800"}
          .run(Mode::kFill);
  EXPECT_DOUBLE_EQ(outcome.all.allocated, 1.7);
  EXPECT_DOUBLE_EQ(outcome.room.allocated, 1);
}

TEST(Fairness, GuaranteesComeFirstAndTheRestGoesByWeightUpToWhatIsWanted) {
  using cluster::kOneCard;
  const auto tenants =
      cluster::Tenants::make({{.name = "a", .quotas = {{.guarantee = kOneCard * 4}}},
                              {.name = "group", .weight = 3},
                              {"b", TenantId{1}, 1, {{.limit = kOneCard}}},
                              {"c", TenantId{1}}},
                             {})
          .value();
  const auto parts = [&](std::vector<double> asked, double cards) {
    return entitlements(tenants, asked, cards);
  };
  EXPECT_THAT(parts({20, 0, 20, 20}, 12), ElementsAre(6, 6, 1, 5));
  EXPECT_THAT(parts({20, 0, 20, 2}, 12), ElementsAre(9, 3, 1, 2));
  EXPECT_THAT(parts({20, 0, 20, 20}, 3), ElementsAre(3, 0, 0, 0));
  EXPECT_THAT(jain_index(std::array{1.0, 0.0, 0.0, 0.0}), testing::Optional(DoubleEq(0.25)));
  EXPECT_EQ(jain_index(std::array{1.0}), std::nullopt);
}

}  // namespace
}  // namespace rateio::plan::simulate::study_test
