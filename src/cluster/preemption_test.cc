#include "cluster/scenario_test.h"

namespace rateio::cluster::preemption_test {
namespace {

using testing::StartsWith;

Pod borrower(Ask ask, uint32_t node = 0) {
  return {.ask = std::move(ask), .tenant = kLab, .nodes = only_node(node)};
}

Pod online(Ask ask, TenantId tenant) {
  return {.ask = std::move(ask), .tenant = tenant, .rank = Class::kOnline};
}

TEST(Preemption, NobodyIsEvictedForAPodThatStillWouldNotFit) {
  std::vector<TenantSpec> specs = tenants({guarantee(9)});
  specs[2].quotas = {guarantee(4)};
  Scenario s(std::vector(4, host(8)), specs);
  for (uint32_t node = 0; node < 4; ++node) {
    s.run("a" + std::to_string(node), borrower(whole(3), node));
    s.run("b" + std::to_string(node), borrower(whole(3), node));
    s.run("w" + std::to_string(node), {.ask = whole(1), .tenant = kWeb, .nodes = only_node(node)});
  }
  s.now += 1h;
  EXPECT_EQ(s.offer("eight", {.ask = whole(8)}), "");
  s.run("behind it", {.ask = whole(1), .nodes = only_node(3)});
  EXPECT_EQ(s.end("w2"), "-a2 -b2");
}

TEST(Preemption, ThePlaceMustHaveTheCpuAndHostMemoryAndBeAllowed) {
  const std::vector<Pod> owners{{.ask = whole(1, 20)},
                                {.ask = {.host_mib = 100 * kGib, .cards = 1}},
                                {.ask = whole(1), .nodes = only_node(0)}};
  for (const Pod& owner : owners) {
    Scenario s({host(1), host(1)}, tenants({guarantee(1)}));
    Pod service = online({.cpu_milli = 16'000, .host_mib = 64 * kGib}, kWeb);
    service.nodes = only_node(1);
    s.run("service", service);
    s.run("dear", borrower(whole(1), 0));
    s.now += 1h;
    s.run("cheap", borrower(whole(1), 1));
    s.now += 10min;
    EXPECT_EQ(s.offer("owner", owner), "-dear");
    EXPECT_EQ(s.end("dear"), "+owner");
  }
}

TEST(Preemption, APodIsEvictedForItsCpuAlone) {
  Scenario s({host(1)}, tenants({guarantee(1)}));
  s.run("small", borrower(whole(0, 1)));
  s.run("hog", borrower(whole(0, 30)));
  s.now += 1h;
  EXPECT_EQ(s.offer("owner", {.ask = whole(1, 8)}), "-hog");
}

TEST(Preemption, TheLeastWorkIsLostThoughThatTakesMorePods) {
  const auto evicted = [](Duration head_start) {
    Scenario s({host(1), host(1)}, tenants({guarantee(1)}));
    s.run("one", borrower(gib(12), 0));
    s.now += head_start;
    for (const char* name : {"a", "b"}) s.run(name, borrower(gib(12), 1));
    s.now += 10min;
    return s.offer("owner", {.ask = whole(1)});
  };
  EXPECT_EQ(evicted(9min), "-one");
  EXPECT_EQ(evicted(11min), "-a -b");
}

TEST(Preemption, OnlyTheInstancesInTheWayAreEvicted) {
  Scenario s({host(1, mig_card())}, tenants({guarantee(1)}));
  s.run("beside", borrower(instance("1g.5gb")));
  s.run("in the way", borrower(instance("3g.20gb")));
  s.now += 1h;
  EXPECT_EQ(s.offer("owner", {.ask = instance("4g.20gb")}), "-in the way");
}

TEST(Preemption, APodRunsForTheMinimumTimeFirst) {
  Scenario s({host(1)}, tenants({guarantee(1)}));
  s.run("borrower", borrower(whole(1)));
  EXPECT_EQ(s.offer("owner", {.ask = whole(1)}), "");
  EXPECT_EQ(s.decide(5min - 1ns), "");
  EXPECT_EQ(s.decide(1ns), "-borrower");
}

TEST(Preemption, ThePlaceIsKeptUntilTheVictimsHaveEnded) {
  Scenario s({host(2)}, tenants({guarantee(2)}));
  for (const char* name : {"a", "b"}) s.run(name, borrower(whole(1)));
  s.now += 1h;
  EXPECT_EQ(s.offer("owner", {.ask = whole(2)}), "-a -b");
  s.submit("a again", online(whole(1), kLab));
  EXPECT_EQ(s.end("a"), "");
  EXPECT_EQ(s.why("owner"),
            "leaving-pods: has a place on node-0, and waits for 1 evicted pod to end");
  EXPECT_EQ(s.end("b"), "+owner");
}

TEST(Preemption, ARefusedEvictionSendsTheOwnerElsewhere) {
  Scenario s({host(1), host(1)}, tenants({guarantee(1)}));
  s.run("old", borrower(whole(1), 0));
  s.now += 1h;
  s.run("young", borrower(whole(1), 1));
  s.now += 10min;
  EXPECT_EQ(s.offer("owner", {.ask = whole(1)}), "-young");
  s.scheduler.spare(s.id("young"), s.now);
  EXPECT_EQ(s.decide(), "-old");
}

TEST(Preemption, AnAdoptedPodBreaksOnlyThePromisesWhoseLimitItTakes) {
  const std::vector nodes{host(1), host(2, {"A10", 24 * kGib})};
  const Placement at = Scenario(nodes).run("a", borrower(whole(1), 1));
  for (const std::string model : {"A10", ""}) {
    Scenario s(nodes, tenants({limit(model.empty() ? 1 : 0, model)}));
    s.run("batch", borrower(whole(1), 0));
    s.now += 1h;
    EXPECT_EQ(s.offer("web", online({.cards = 1, .models = {"L4"}}, kAds)), "-batch");
    ASSERT_TRUE(s.scheduler.adopt(s.named("found", online(whole(1), kAds)), at, s.now));
    EXPECT_THAT(s.why("web"), StartsWith(model.empty() ? "limit" : "leaving-pods"));
  }
}

TEST(Preemption, PriorityCountsWithinATenantAndClassBetweenThem) {
  Scenario s({host(1)});
  s.run("first", borrower(whole(1)));
  s.now += 1h;
  EXPECT_EQ(s.offer("stranger", {.ask = whole(1), .priority = 9}), "");
  s.end("stranger");
  EXPECT_EQ(s.offer("own", {.ask = whole(1), .tenant = kLab, .priority = 1}), "-first");
  EXPECT_EQ(s.last_evict.cause, Cause::kPriority);
  EXPECT_EQ(s.end("first"), "+own");
  s.now += 1h;
  EXPECT_EQ(s.offer("web", online(whole(1), kWeb)), "-own");
  EXPECT_EQ(s.last_evict.cause, Cause::kClass);
}

TEST(Preemption, AHigherClassDoesNotCutIntoAGuarantee) {
  Scenario s({host(2)}, tenants({guarantee(1)}));
  s.run("half borrowed", {.ask = whole(2)});
  // Otherwise these two and the first would evict each other in turn for ever.
  s.submit("experiment", {.ask = whole(1), .rank = Class::kExperiment});
  s.submit("web", online(whole(2), kWeb));
  EXPECT_EQ(s.decide(1h), "");
}

TEST(Preemption, NorDoesAPodWithNoCardsCutIntoItsOwnTenants) {
  for (const size_t cards : {0, 1}) {
    Scenario s({host(1)}, tenants({guarantee(cards)}));
    s.run("card", {.ask = whole(1, 20)});
    s.now += 1h;
    EXPECT_EQ(s.offer("no cards", {.ask = whole(0, 20), .priority = 1}), cards == 0 ? "-card" : "");
  }
}

TEST(Preemption, TenantsThatOutgrowTheirGuaranteesDoNotEvictEachOtherForEver) {
  // The CPU is enough for only one of the small pods.
  Scenario s({host(2)}, tenants({guarantee(1)}, {guarantee(1)}), {.patience = std::nullopt});
  std::map<PodId, Pod> pods;
  const auto submit = [&](const Pod& wanted) {
    const Pod pod = s.named("p", wanted);
    pods[pod.id] = pod;
    EXPECT_TRUE(s.scheduler.submit(pod, s.now));
  };
  for (const TenantId tenant : {kAds, kLab}) {
    submit({.ask = whole(1, 20), .tenant = tenant});
    submit({.ask = whole(2), .tenant = tenant, .priority = 1});
  }
  for (; s.now < Time(6h); s.now += 1min) {
    for (const Action& action : s.scheduler.decide(s.now)) {
      const auto* evict = std::get_if<Evict>(&action);
      if (!evict) continue;
      ASSERT_LT(s.now, Time(1h));
      s.scheduler.end(evict->pod);
      submit(pods[evict->pod]);
    }
  }
}

TEST(Preemption, OnlineWorkWithinItsGuaranteeIsNeverEvicted) {
  Scenario s({host(1), host(1), host(1)}, tenants({guarantee(3)}, {guarantee(1)}));
  const Placement first = s.run("covered", online(whole(1), kLab));
  s.now += 1h;
  s.run("beyond", online(whole(1), kLab));
  s.run("batch", {.ask = whole(1), .tenant = kLab});
  s.now += 1h;
  EXPECT_EQ(s.offer("a", {.ask = whole(1), .nodes = only_node(index_of(first.node))}), "");
  EXPECT_EQ(s.offer("b", {.ask = whole(1)}), "-batch");
  EXPECT_EQ(s.offer("c", {.ask = whole(1)}), "-beyond");
  Pod own = online(whole(1), kLab);
  own.priority = 9;
  EXPECT_EQ(s.offer("own", own), "");
}

TEST(Preemption, AnOnlineGangIsProtectedOnlyIfItsGuaranteeCoversItAll) {
  for (const size_t cards : {0, 1, 2}) {
    Scenario s({host(1), host(1)}, tenants({guarantee(1)}, {guarantee(cards)}));
    for (const char* name : {"a", "b", "launcher"}) {
      Pod pod = online(whole(name[0] == 'l' ? 0 : 1), kLab);
      pod.gang = "g";
      pod.gang_size = 3;
      s.submit(name, pod);
    }
    EXPECT_EQ(s.decide(), "+a +b +launcher");
    s.now += 1h;
    EXPECT_EQ(s.offer("owner", {.ask = whole(1)}), cards == 2 ? "" : "-a -b -launcher");
  }
}

TEST(Preemption, NobodyIsEvictedForAPartOfAGang) {
  Scenario s({host(1), host(1)}, tenants({guarantee(2)}));
  s.run("ripe", borrower(whole(1), 0));
  s.now += 1h;
  s.run("fresh", borrower(whole(1), 1));
  s.submit_gang("g", 2, {.ask = whole(1)});
  EXPECT_EQ(s.decide(), "");
  EXPECT_EQ(s.decide(5min), "-ripe -fresh");
  EXPECT_EQ(s.end("ripe"), "");
  EXPECT_EQ(s.end("fresh"), "+g0 +g1");
}

// Runs it on that node, from where it may be moved to any.
void put(Scenario& s, const std::string& name, Pod pod, uint32_t node) {
  pod.nodes = only_node(node);
  const Placement at = s.run("first " + name, pod);
  s.end("first " + name);
  pod.nodes = nullptr;
  ASSERT_TRUE(s.scheduler.adopt(s.named(name, pod), at, s.now));
}

Pod movable(Ask ask) { return {.ask = std::move(ask), .movable = true}; }

TEST(Defragmentation, TheFewestPodsMoveToFreeACard) {
  Scenario s({host(1), host(1), host(1), host(1)});
  put(s, "a", movable(gib(2)), 0);
  put(s, "b", movable(gib(2)), 0);
  put(s, "alone", movable(gib(21)), 1);
  put(s, "fixed", {.ask = gib(3)}, 2);
  const std::vector<Node> before = s.scheduler.ledger().plan().nodes();
  const auto plan = s.scheduler.defragment(Goal::kCard, s.now + 1h);
  ASSERT_TRUE(plan);
  EXPECT_EQ(plan->node, NodeId{1});
  ASSERT_EQ(plan->moves.size(), 1);
  EXPECT_EQ(plan->moves[0].pod, s.id("alone"));
  EXPECT_EQ(plan->moves[0].to.node, NodeId{2});
  EXPECT_EQ(s.scheduler.ledger().plan().nodes(), before);
}

TEST(Defragmentation, ANodeIsFreedOfAllItsPodsButNotAtTheCostOfAnother) {
  Scenario s({host(2), host(2), host(2)});
  put(s, "card", movable(whole(1)), 0);
  put(s, "no cards", movable(whole(0, 1)), 0);
  EXPECT_FALSE(s.scheduler.defragment(Goal::kNode, s.now + 1h));
  put(s, "fixed", {.ask = whole(1)}, 2);
  EXPECT_FALSE(s.scheduler.defragment(Goal::kCard, s.now + 1h));
  const auto plan = s.scheduler.defragment(Goal::kNode, s.now + 1h);
  ASSERT_TRUE(plan);
  EXPECT_EQ(plan->moves.size(), 2);
  for (const Move& move : plan->moves) EXPECT_EQ(move.to.node, NodeId{2});
}

TEST(Defragmentation, FreshPodsAndGuaranteedOnlineWorkStay) {
  Scenario s({host(1), host(1)}, tenants({guarantee(1)}));
  put(s, "service", {.ask = gib(2), .rank = Class::kOnline, .movable = true}, 0);
  s.now += 1h;
  put(s, "fresh", movable(gib(20)), 1);
  EXPECT_FALSE(s.scheduler.defragment(Goal::kCard, s.now + 4min));
  EXPECT_EQ(s.scheduler.defragment(Goal::kCard, s.now + 5min).value().node, NodeId{1});
}

TEST(Preemption, APodWithNoCardsLeavesWorkThatAParentsGuaranteeCovers) {
  for (const size_t cards : {0, 1}) {
    const TenantId org{0};
    Scenario s({host(1)},
               {{.name = "org", .quotas = {guarantee(cards)}}, {"lab", org}, {"web", org}});
    s.run("trial", {.ask = whole(1, 32), .tenant = kLab, .rank = Class::kExperiment});
    s.submit("report", {.ask = whole(0, 8), .tenant = kWeb});
    EXPECT_EQ(s.decide(5min), cards == 0 ? "-trial" : "");
  }
}

}  // namespace
}  // namespace rateio::cluster::preemption_test
