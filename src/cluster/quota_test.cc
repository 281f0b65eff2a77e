#include "cluster/scenario_test.h"

namespace rateio::cluster::quota_test {
namespace {

constexpr TenantId kOrg{0};
constexpr TenantId kLeft{1};
constexpr TenantId kRight{2};
constexpr TenantId kOutsider{3};

std::vector<TenantSpec> tree(std::vector<Quota> org, const std::vector<Quota>& each = {}) {
  return {{.name = "org", .quotas = std::move(org)},
          {.name = "left", .parent = kOrg, .quotas = each},
          {.name = "right", .parent = kOrg, .quotas = each},
          {.name = "outsider"}};
}

CardSpec h100() { return {"H100", 80 * kGib}; }

Ask of_model(std::string model) { return {.cards = 1, .models = {std::move(model)}}; }

TEST(Quota, AShareCountsOnceForEachOfItsCards) {
  Scenario s({host(4)}, tenants({limit(1)}));
  EXPECT_EQ(s.offer("over", {.ask = {.cards = 2, .compute_milli = 600}}), "");
  EXPECT_EQ(s.why("over"), "limit: needs 1.2 cards; tenant ads is at 0 of its limit of 1 card");
  s.run("within", {.ask = {.cards = 2, .compute_milli = 500}});
}

TEST(Quota, EveryFormOfRequestCountsInOneUnit) {
  Scenario s({host(4), host(1, mig_card())}, tenants({limit(3)}));
  s.run("whole", {.ask = whole(1)});
  s.run("size", {.ask = gib(12)});
  s.run("part", {.ask = {.cards = 1, .memory_milli = 250}});
  s.run("mostly compute", {.ask = {.cards = 1, .card_mib = 1, .compute_milli = 750}});
  s.run("instance", {.ask = instance("3g.20gb")});
  EXPECT_EQ(s.scheduler.ledger().held_use().used(kAds), kOneCard * 3);
  EXPECT_EQ(s.offer("crumb", {.ask = {.cards = 1, .card_mib = 1}}), "");
  s.run("no cards", {.ask = whole(0, 1)});
}

TEST(Quota, ALimitOnOneModelLeavesTheOthersOpen) {
  Scenario s({host(2, h100()), host(1)}, tenants({limit(1, "h100")}));
  s.run("a", {.ask = of_model("H100")});
  EXPECT_EQ(s.offer("b", {.ask = of_model("H100")}), "");
  EXPECT_EQ(s.run("any", {.ask = whole(1)}).node, NodeId{1});
}

TEST(Quota, AParentsLimitBindsItsChildrenTogether) {
  Scenario s({host(8)}, tree({limit(3)}));
  s.run("a", {.ask = whole(2), .tenant = kLeft});
  EXPECT_EQ(s.offer("b", {.ask = whole(2), .tenant = kRight}), "");
  EXPECT_THAT(s.why("b"), HasSubstr("tenant org is at 2 of its limit of 3 cards"));
  s.run("c", {.ask = whole(4), .tenant = kOutsider});
  EXPECT_EQ(s.end("a"), "+b");
}

TEST(Quota, AGangTakesTheCardsOnWhichItsLimitIsEnoughForAll) {
  // One share is all of the small card, and a tenth of the large.
  NodeSpec node = host(1, {"small", 8 * kGib});
  node.cards.push_back(h100());
  Scenario s({node}, tenants({limit(1)}));
  s.submit_gang("g", 2, {.ask = gib(8)});
  EXPECT_EQ(s.decide(), "+g0 +g1");
  EXPECT_EQ(s.place("g0").charge(), Amount{100'000});
}

TEST(Quota, WhatIsIdleIsBorrowedByWeightOnTopOfGuarantees) {
  std::vector<TenantSpec> specs = tenants({guarantee(2)});
  specs[1].weight = 3;
  Scenario s({host(10)}, specs);
  for (const TenantId tenant : {kAds, kLab}) {
    for (int i = 0; i < 10; ++i) s.submit("p", {.ask = whole(1), .tenant = tenant});
  }
  s.decide();
  EXPECT_EQ(s.scheduler.ledger().held_use().used(kAds), kOneCard * 4);
  EXPECT_EQ(s.scheduler.ledger().held_use().used(kLab), kOneCard * 6);
}

TEST(Quota, AnOwnerReclaimsItsGuaranteeAndNoMore) {
  Scenario s({host(3)}, tenants({guarantee(1)}));
  for (const char* name : {"a", "b", "c"}) {
    s.run(name, {.ask = whole(1), .tenant = kLab});
    s.now += 10min;
  }
  s.submit("owned", {.ask = whole(1)});
  EXPECT_EQ(s.offer("extra", {.ask = whole(1)}), "-c");
  EXPECT_EQ(s.last_evict, (Evict{s.id("c"), s.id("owned"), Cause::kReclaim}));
  EXPECT_EQ(s.end("c"), "+owned");
  EXPECT_EQ(s.decide(1h), "");
}

TEST(Quota, AReclaimStopsWhereTheVictimStopsBorrowing) {
  Scenario s({host(2)}, tenants({guarantee(2)}, {guarantee(1)}));
  for (const char* name : {"a", "b"}) s.run(name, {.ask = whole(1), .tenant = kLab});
  s.now += 1h;
  EXPECT_EQ(s.offer("owned", {.ask = whole(2)}), "");
}

TEST(Quota, AGuaranteeOfOneModelGivesNoRightToAnother) {
  Scenario s({host(1, h100()), host(1)}, tenants({guarantee(1, "H100")}));
  s.run("old", {.ask = of_model("H100"), .tenant = kLab});
  s.now += 1h;
  s.run("young", {.ask = of_model("L4"), .tenant = kLab});
  s.now += 10min;
  EXPECT_EQ(s.offer("other", {.ask = of_model("L4")}), "");
  EXPECT_EQ(s.offer("any", {.ask = whole(1)}), "-old");
}

TEST(Quota, WhatASiblingLeavesIdleGoesToTheFamilyFirst) {
  Scenario s({host(2)}, tree({}, {guarantee(1)}));
  s.run("own", {.ask = whole(1), .tenant = kLeft});
  s.run("outside", {.ask = whole(1), .tenant = kOutsider});
  s.now += 1h;
  EXPECT_EQ(s.offer("lent", {.ask = whole(1), .tenant = kLeft}), "-outside");
  EXPECT_EQ(s.end("outside"), "+lent");
  s.now += 10min;
  EXPECT_EQ(s.offer("urgent", {.ask = whole(1), .tenant = kOutsider, .rank = Class::kOnline}), "");
  EXPECT_EQ(s.offer("sibling", {.ask = whole(1), .tenant = kRight}), "-lent");
}

TEST(Quota, AnOwnerReclaimsRoomUnderItsParentsLimitThoughCardsAreFree) {
  Scenario s({host(2), host(2)}, tree({limit(2)}, {guarantee(1)}));
  s.run("both", {.ask = whole(2), .tenant = kLeft});
  s.now += 1h;
  EXPECT_EQ(s.offer("owned", {.ask = whole(1), .tenant = kRight}), "-both");
  EXPECT_EQ(s.end("both"), "+owned");
}

TEST(Quota, ATenantThatBeginsToBorrowIsReclaimedFromInTheSameDecision) {
  Scenario s({host(1, h100()), host(1)}, tenants({guarantee(1)}, {guarantee(1)}));
  s.run("first", {.ask = of_model("H100"), .tenant = kLab});
  s.now += 1h;
  EXPECT_EQ(s.offer("owned", {.ask = of_model("H100")}), "");
  EXPECT_EQ(s.offer("second", {.ask = whole(1), .tenant = kLab}), "+second -first");
}

TEST(Quota, ATreeThatCannotBeHonouredIsRefused) {
  const auto refusal = [](std::vector<TenantSpec> specs) {
    const Result<Tenants> made = Tenants::make(std::move(specs), {});
    return made ? "" : made.error().message;
  };
  EXPECT_THAT(refusal(tree({guarantee(1)}, {guarantee(1)})),
              HasSubstr("is guaranteed 1 cards, but its children are guaranteed 2"));
  EXPECT_THAT(refusal(tree({limit(1)}, {guarantee(1, "L4")})), HasSubstr("but limited to 1"));
  EXPECT_THAT(refusal(tenants({limit(1, "L4"), limit(2, "l4")})), HasSubstr("has two quotas"));
  EXPECT_THAT(refusal({{.name = "a"}, {.name = "A"}}), HasSubstr("two tenants are called"));
  EXPECT_THAT(refusal({{.name = "a", .parent = kOrg}}), HasSubstr("comes before its parent"));
  EXPECT_THAT(refusal({{.name = "a", .weight = 0}}), HasSubstr("has a weight of 0"));
  EXPECT_FALSE(Scenario({host(1)}, tree({})).scheduler.submit({.tenant = kOrg}, {}));
}

}  // namespace
}  // namespace rateio::cluster::quota_test
