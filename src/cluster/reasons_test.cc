#include "cluster/scenario_test.h"

namespace rateio::cluster::reasons_test {
namespace {

// For a pod that must wait, and is then withdrawn.
std::string reason(Scenario& s, Pod pod) {
  const std::string name = "pod " + std::to_string(index_of(s.named("", {}).id));
  EXPECT_EQ(s.offer(name, std::move(pod)), "");
  const std::string text = s.why(name);
  s.end(name);
  return text;
}

TEST(Reason, NamesTheNeedTheNearestFitAndTheTenantsStanding) {
  Scenario s({host(1), host(1), host(3)}, tenants({guarantee(4)}, {guarantee(1)}));
  s.run("a", {.ask = gib(12), .nodes = only_node(0)});
  s.run("b", {.ask = gib(10), .tenant = kLab, .nodes = only_node(1)});
  s.run("c", {.ask = whole(3)});
  EXPECT_EQ(reason(s, {.ask = gib(20)}),
            "cards: needs 20 GiB on one card; the most free is 14 GiB on node-1; tenant ads is at "
            "3.5 of 4 cards");
  EXPECT_EQ(reason(s, {.ask = gib(20), .tenant = kWeb, .nodes = only_node(0)}),
            "cards: needs 20 GiB on one card; the most free among its 1 allowed node is 12 GiB on "
            "node-0");
}

TEST(Reason, TellsWhatAFreeLookingCardLacks) {
  Scenario s({host(1)});
  s.run("a", {.ask = {.cards = 1, .card_mib = 1, .compute_milli = 800}});
  EXPECT_EQ(reason(s, {.ask = gib(24)}),
            "cards: needs 24 GiB on one card; the most free is 24575 MiB on node-0");
  EXPECT_EQ(reason(s, {.ask = {.cards = 1, .card_mib = kGib, .compute_milli = 300}}),
            "cards: needs 1 GiB and 30% of the compute on one card; the most free is 24575 MiB and "
            "20% on node-0");
  EXPECT_THAT(reason(s, {.ask = gib(1), .rank = Class::kExperiment}),
              HasSubstr("but that card is in mps mode, not time-slice"));
}

TEST(Reason, CountsWholeCardsByNode) {
  Scenario s({host(4), host(4)});
  s.run("a", {.ask = whole(2), .nodes = only_node(0)});
  s.run("b", {.ask = whole(1), .nodes = only_node(1)});
  EXPECT_EQ(reason(s, {.ask = whole(4)}),
            "cards: needs 4 whole cards on one node; the most free is 3 on node-1");
}

TEST(Reason, NamesTheLargestInstanceThatCanBeCut) {
  Scenario s({host(1, mig_card())});
  s.run("a", {.ask = instance("4g.20gb")});
  EXPECT_EQ(reason(s, {.ask = instance("4g.20gb")}),
            "cards: needs MIG 4g.20gb on one card; the largest instance that can be cut is 3g.20gb "
            "on node-0");
}

TEST(Reason, BlamesTheHostWhereCardsAreFree) {
  Scenario s({host(1), host(1)});
  s.run("a", {.ask = {.cpu_milli = 29'500, .host_mib = 100 * kGib}, .nodes = only_node(0)});
  s.run("b", {.ask = whole(1), .nodes = only_node(1)});
  EXPECT_EQ(reason(s, {.ask = whole(1, 4)}),
            "cpu: needs 4 CPUs beside its cards; the nearest fit is node-0, with 2.5 CPUs free");
  EXPECT_EQ(reason(s, {.ask = {.host_mib = 32 * kGib, .cards = 1}}),
            "host-memory: needs 32 GiB of host memory beside its cards; the nearest fit is node-0, "
            "with 28 GiB free");
}

TEST(Reason, BlamesTheLimitWhereOnlyItKeepsThePodFromAFreeCard) {
  Scenario s({host(1), host(1, {"H100", 80 * kGib})}, tenants({limit(0, "H100")}));
  s.run("a", {.ask = whole(1)});
  EXPECT_EQ(reason(s, {.ask = whole(1)}),
            "limit: needs 1 card, and fits on node-1, but tenant ads is at 0 of its limit of 0 "
            "H100 cards");
}

TEST(Reason, SaysWhenWaitingWillNotHelp) {
  Scenario s({host(2), host(1, mig_card("A30"))});
  const std::vector<std::pair<Ask, std::string>> cases{
      {gib(25), "25 GiB on one card; the largest has 24 GiB"},
      {whole(3), "3 whole cards on one node; no node has more than 2"},
      {{.cards = 1, .models = {"H100"}}, "1 whole H100 card; there is no such card"},
      {instance("1g.5gb"), "MIG 1g.5gb on one card; the profiles are 1g.6gb, 2g.12gb, 4g.24gb"},
      {whole(1, 33), "33 CPUs; no node that could otherwise take it has more than 32 CPUs"}};
  for (const auto& [ask, text] : cases) {
    EXPECT_EQ(reason(s, {.ask = ask}), "impossible: needs " + text);
  }
}

TEST(Reason, DoesNotNameAnotherTenantsPod) {
  Scenario s({host(2)}, tenants({guarantee(2)}));
  s.run("a", {.ask = whole(1), .tenant = kLab});
  s.offer("secret", {.ask = whole(2)});
  EXPECT_EQ(reason(s, {.ask = whole(1), .tenant = kLab}),
            "hold: fits on node-0, but that is being kept for a job of tenant ads, which has "
            "waited for 0 s");
}

TEST(Reason, AJobThatMustBorrowIsJudgedAsABorrower) {
  Scenario s({host(2), host(1, {"A10", 24 * kGib})}, tenants({guarantee(1, "A10")}));
  s.run("a", {.ask = whole(1), .tenant = kWeb, .nodes = only_node(0)});
  s.submit("large", {.ask = whole(2), .tenant = kLab});
  s.decide(10min);
  EXPECT_THAT(reason(s, {.ask = whole(1), .nodes = only_node(0)}), HasSubstr("is being kept"));
}

TEST(Reason, AGangIsImpossibleOnlyIfTheEmptyClusterIsTooSmall) {
  Scenario s({host(1), host(1)});
  s.run("other", {.ask = gib(12)});
  s.submit_gang("four", 4, {.ask = gib(12)});
  s.submit_gang("five", 5, {.ask = gib(12)});
  s.submit_gang("hosts", 3, {.ask = whole(0, 20)});
  s.decide();
  EXPECT_THAT(s.why("four0"), HasSubstr("cards: is in gang four, with room for 3 of 4 pods"));
  EXPECT_EQ(s.why("five0"),
            "impossible: is in gang five with 5 such pods; even empty, the nodes have room for no "
            "more than 4");
  EXPECT_THAT(s.why("hosts0"), testing::StartsWith("impossible"));
}

TEST(Reason, AnOwnerIsToldWhyNothingIsEvicted) {
  Scenario s({host(2), host(2)}, tenants({guarantee(2)}, {guarantee(2)}));
  for (const char* name : {"a", "b"})
    s.run(name, {.ask = whole(1), .tenant = kLab, .nodes = only_node(0)});
  s.run("c", {.ask = whole(1), .tenant = kLab});
  EXPECT_THAT(reason(s, {.ask = whole(2)}),
              testing::EndsWith("could evict may first run for 5 min"));
  EXPECT_THAT(reason(s, {.ask = whole(2), .nodes = only_node(0)}),
              testing::EndsWith("evicting borrowed work would not make room"));
}

TEST(Reason, APodThatFitsOnlyWaitsForTheNextDecision) {
  Scenario s({host(1)});
  s.submit("a", {.ask = whole(1)});
  EXPECT_EQ(s.why("a"), "nothing: fits, and waits for its turn");
  s.decide();
  EXPECT_EQ(s.why("a"), "nothing: is on node-0");
}

}  // namespace
}  // namespace rateio::cluster::reasons_test
