#include "cluster/scenario_test.h"

namespace rateio::cluster::queue_test {
namespace {

Rules no_evictions() { return {.min_run = std::nullopt}; }

TEST(Queue, JobsGoByClassThenPriorityThenAge) {
  Scenario s({host(4)});
  s.submit("experiment", {.ask = whole(1), .rank = Class::kExperiment, .priority = 9});
  s.submit("old", {.ask = whole(1)});
  s.now += 1s;
  s.submit("young", {.ask = whole(1)});
  s.submit("urgent", {.ask = whole(1), .priority = 1});
  s.submit("online", {.ask = whole(1), .rank = Class::kOnline, .priority = -9});
  EXPECT_EQ(s.decide(), "+online +urgent +old +young");
}

TEST(Queue, DemandWithinAGuaranteeGoesBeforeAnyBorrower) {
  Scenario s({host(1)}, tenants({guarantee(1)}), no_evictions());
  s.run("first", {.ask = whole(1), .tenant = kWeb});
  s.submit("borrower", {.ask = whole(1), .tenant = kLab, .rank = Class::kOnline, .priority = 9});
  EXPECT_EQ(s.decide(1h), "");
  s.submit("owner", {.ask = whole(1), .rank = Class::kExperiment});
  EXPECT_EQ(s.end("first"), "+owner");
}

TEST(Queue, AJobThatCanNeverStartHoldsNobodyUp) {
  Scenario s({host(2), host(2)}, tenants({{.guarantee = kOneCard * 3, .limit = kOneCard * 3}}));
  s.run("first", {.ask = whole(1)});
  s.submit("fits no node", {.ask = whole(3)});
  s.submit_gang("over the limit", 2, {.ask = whole(2)});
  EXPECT_EQ(s.decide(1h), "");
  s.run("later", {.ask = whole(2)});
}

TEST(Gang, StartsOnceAllItsPodsHaveComeAndFit) {
  Scenario s({host(2), host(2)});
  s.run("other", {.ask = whole(1)});
  const Pod member{.ask = whole(2), .gang = "g", .gang_size = 2};
  EXPECT_EQ(s.offer("a", member), "");
  EXPECT_EQ(s.why("a"), "gang: is in gang g, which has 1 of its 2 pods");
  EXPECT_EQ(s.offer("b", member), "");
  EXPECT_EQ(s.end("other"), "+a +b");
}

TEST(Gang, ATrialThatFailsLeavesNothingBehind) {
  Scenario s({host(1), host(1)});
  const std::vector<Node> empty = s.scheduler.ledger().plan().nodes();
  s.submit_gang("g", 3, {.ask = gib(16)});
  for (int retry = 0; retry < 3; ++retry) {
    EXPECT_EQ(s.decide(1h), "");
    EXPECT_THAT(s.why("g0"), HasSubstr("have room for no more than 2"));
  }
  EXPECT_EQ(s.scheduler.ledger().plan().nodes(), empty);
  EXPECT_EQ(s.scheduler.ledger().planned_use().used(kAds), Amount());
  s.run("a", {.ask = whole(1)});
  s.run("b", {.ask = whole(1)});
}

TEST(Gang, AChoosyPodIsNotCrowdedOutByItsMates) {
  for (const uint32_t node : {0, 1}) {
    Scenario s({host(1), host(1)});
    s.submit("easy", {.ask = whole(1), .gang = "g", .gang_size = 2});
    s.submit("choosy", {.ask = whole(1), .gang = "g", .gang_size = 2, .nodes = only_node(node)});
    EXPECT_EQ(s.decide(), "+easy +choosy");
  }
}

TEST(Gang, APodThatReplacesOneJoinsTheOthers) {
  Scenario s({host(1), host(2)});
  s.submit_gang("g", 2, {.ask = whole(1)});
  EXPECT_EQ(s.decide(), "+g0 +g1");
  s.end("g1");
  EXPECT_EQ(s.run("again", {.ask = whole(1), .gang = "g", .gang_size = 2}).node, NodeId{1});
}

TEST(Gang, APodThatItRefusesDoesNotCostItItsHold) {
  Scenario s({host(2)});
  s.run("first", {.ask = whole(1)});
  s.submit_gang("g", 2, {.ask = whole(1)});
  s.decide(10min);
  EXPECT_FALSE(s.scheduler.submit(s.named("third", {.gang = "g", .gang_size = 2}), s.now));
  s.submit("later", {.ask = whole(1)});
  EXPECT_THAT(s.why("later"), HasSubstr("is being kept for pod g0"));
}

TEST(Backfill, SmallJobsPassALargeOneUntilItsPatienceEnds) {
  Scenario s({host(3)});
  s.run("a", {.ask = whole(1)});
  EXPECT_EQ(s.offer("large", {.ask = whole(3)}), "");
  s.now += 9min;
  s.run("b", {.ask = whole(1)});
  s.now += 1min;
  EXPECT_EQ(s.offer("c", {.ask = whole(1)}), "");
  EXPECT_EQ(s.why("c"),
            "hold: fits on node-0, but that is being kept for pod large, which has waited for "
            "10 min");
  EXPECT_EQ(s.end("a"), "");
  EXPECT_EQ(s.end("b"), "+large");
}

TEST(Backfill, AJobThatIsSureToEndInTimeMayUseWhatIsKept) {
  Scenario s({host(2)}, tenants({guarantee(2)}), no_evictions());
  s.run("first", {.ask = whole(1), .tenant = kLab, .run_limit = 1h});
  EXPECT_EQ(s.offer("large", {.ask = whole(2)}), "");
  EXPECT_EQ(s.offer("open-ended", {.ask = whole(1), .tenant = kLab}), "");
  EXPECT_EQ(s.offer("long", {.ask = whole(1), .tenant = kLab, .run_limit = 61min}), "");
  s.run("short", {.ask = whole(1), .tenant = kLab, .run_limit = 1h});
}

TEST(Backfill, OnlyTheNodeThatWillBeFreeSoonestIsKeptAndOnlyWhileTheJobWaits) {
  Scenario s({host(2), host(2)});
  s.run("slow", {.ask = whole(1), .nodes = only_node(0), .run_limit = 9h});
  s.run("quick", {.ask = whole(1), .nodes = only_node(1), .run_limit = 1h});
  s.submit("large", {.ask = whole(2)});
  s.decide(10min);
  EXPECT_EQ(s.run("a", {.ask = whole(1)}).node, NodeId{0});
  EXPECT_EQ(s.offer("b", {.ask = whole(1)}), "");
  EXPECT_EQ(s.end("large"), "+b");
}

// Whether "large" starts while pods like `small` come every five minutes and run for 25, which is
// more than four cards can serve.
bool starts_amid(Scenario& s, const Pod& large, const Pod& small) {
  std::multimap<Time, PodId> ends;
  for (int minute = 0; minute < 12 * 60; ++minute, s.now += 1min) {
    if (minute == 120) s.submit("large", large);
    if (minute % 5 == 0) s.submit("small", small);
    for (const auto& [at, id] : ends) {
      if (at == s.now) s.scheduler.end(id);
    }
    for (const Action& action : s.scheduler.decide(s.now)) {
      const PodId id = std::get<Start>(action).pod;
      if (id == s.id("large")) return true;
      ends.emplace(s.now + 25min, id);
    }
  }
  return false;
}

TEST(Backfill, AStreamOfSmallJobsDoesNotStarveALargeOne) {
  for (const TenantId tenant : {kAds, kLab}) {
    Scenario s({host(4)});
    EXPECT_TRUE(starts_amid(s, {.ask = whole(4), .tenant = tenant}, {.ask = whole(1)}));
  }
  Scenario careless({host(4)}, tenants(), {.patience = std::nullopt});
  EXPECT_FALSE(starts_amid(careless, {.ask = whole(4)}, {.ask = whole(1)}));
}

TEST(Backfill, NorDoesItStarveOneOfRoomUnderTheirLimit) {
  Scenario s({host(8), host(8)}, tenants({limit(4)}));
  EXPECT_TRUE(starts_amid(s, {.ask = whole(4)}, {.ask = whole(1)}));
}

TEST(Backfill, NorOneWhoseGuaranteeIsOfCardsThatItCannotUse) {
  Scenario s({host(4), host(1, {"A10", 24 * kGib})}, tenants({guarantee(4, "A10")}));
  const Ask small{.cards = 1, .models = {"L4"}};
  EXPECT_TRUE(starts_amid(s, {.ask = whole(4)}, {.ask = small, .tenant = kLab}));
}

TEST(Backfill, NoRoomUnderALimitIsKeptForAJobThatFitsNoNode) {
  Scenario s({host(2), host(2)}, tenants({limit(3)}));
  s.run("first", {.ask = whole(1)});
  s.submit("large", {.ask = whole(3)});
  s.decide(1h);
  s.run("later", {.ask = whole(1)});
}

TEST(Backfill, TwoJobsDoNotKeepAnEmptyNodeFromEachOther) {
  Scenario s({host(2), host(1, {"A10", 24 * kGib})}, tenants({guarantee(2, "A10")}, {guarantee(2)}),
             no_evictions());
  s.run("uses the guarantee", {.ask = {.cards = 1, .models = {"A10"}}});
  s.run("in the way", {.ask = whole(1), .tenant = kWeb});
  s.submit("older", {.ask = whole(2)});
  s.decide(10min);
  s.offer("younger", {.ask = whole(2), .tenant = kLab});
  // The older now has a guarantee and so comes first, but it is of cards that no node has two of.
  s.end("uses the guarantee");
  EXPECT_EQ(s.end("in the way"), "+younger");
}

TEST(NextDecision, IsNeverWhileNothingWaits) {
  Scenario s({host(1)});
  s.run("a", {.ask = whole(1)});
  EXPECT_EQ(s.scheduler.next_decision(), kNever);
}

TEST(NextDecision, IsWhenAVictimHasRunForLongEnough) {
  Scenario s({host(1)}, tenants({guarantee(1)}));
  s.run("borrower", {.ask = whole(1), .tenant = kLab});
  s.now += 1min;
  EXPECT_EQ(s.offer("owner", {.ask = whole(1)}), "");
  EXPECT_EQ(s.scheduler.next_decision(), Time(5min));
}

TEST(NextDecision, IsWhenPatienceEndsAndThenEverMoreSeldom) {
  Scenario s({host(1)}, tenants(), no_evictions());
  s.run("a", {.ask = whole(1)});
  s.offer("b", {.ask = whole(1)});
  for (const Duration wait : {10min, 10min, 20min, 40min}) {
    EXPECT_EQ(s.scheduler.next_decision(), s.now + wait);
    s.decide(wait);
  }
}

TEST(NextDecision, GrowsSeldomAlsoWhereJobsTakeHoldsFromEachOther) {
  Scenario s({host(1)}, tenants({guarantee(1)}, {guarantee(1)}), no_evictions());
  s.run("stays", {.ask = whole(1), .tenant = kWeb});
  // Each is ahead of the next by age, and the last is ahead of the first by priority.
  s.offer("a", {.ask = whole(1)});
  s.offer("b", {.ask = whole(1), .tenant = kLab});
  s.offer("c", {.ask = whole(1), .priority = 1});
  for (int i = 0; i < 40 && s.scheduler.next_decision() != kNever; ++i) {
    s.decide(s.scheduler.next_decision() - s.now);
  }
  EXPECT_GT(s.scheduler.next_decision(), Time(48h));
}

TEST(Backfill, AJobThatIsAheadOfAHoldUsesItsNodesOnlyForWantOfOthers) {
  Scenario s({host(4), host(2)});
  s.run("a", {.ask = whole(3), .tenant = kWeb});
  s.submit("large", {.ask = whole(4), .tenant = kLab});
  s.decide(10min);
  for (const char* name : {"b", "c"}) {
    EXPECT_EQ(index_of(s.run(name, {.ask = whole(1), .rank = Class::kOnline}).node), 1);
  }
  EXPECT_EQ(index_of(s.run("d", {.ask = whole(1), .rank = Class::kOnline}).node), 0);
}

TEST(Backfill, AHoldThatJobsAheadKeepDefeatingPausesForThoseBehind) {
  Scenario s({host(4)}, tenants({guarantee(2)}), {.min_run = std::nullopt});
  s.run("0", {.ask = whole(1)});
  s.submit("large", {.ask = whole(4), .tenant = kLab});
  s.decide(10min);
  EXPECT_EQ(s.offer("small", {.ask = whole(1), .tenant = kWeb}), "");
  for (int i = 1; i <= 3; ++i) {
    s.run(std::to_string(i), {.ask = whole(1)});
    EXPECT_EQ(s.end(std::to_string(i - 1)), i == 3 ? "+small" : "");
  }
  s.decide(10min);
  EXPECT_EQ(s.offer("later", {.ask = whole(1), .tenant = kWeb}), "");
}

}  // namespace
}  // namespace rateio::cluster::queue_test
