// What a real cluster adds: use that is not the scheduler's, and pods of several containers.
#include "cluster/scenario_test.h"

namespace rateio::cluster::neighbours_test {
namespace {

constexpr NodeId kFirst{0};

void submit_containers(Scenario& s, const std::string& name, const std::vector<Ask>& asks,
                       TenantId tenant = kAds) {
  for (size_t i = 0; i < asks.size(); ++i) {
    s.submit(name + std::to_string(i), {.ask = asks[i],
                                        .tenant = tenant,
                                        .gang = name,
                                        .gang_size = static_cast<uint32_t>(asks.size()),
                                        .is_container = true});
  }
}

Ask sliced(uint32_t size) {
  Ask ask = gib(size);
  ask.isolation = Isolation::kTimeSlice;
  return ask;
}

TEST(Foreign, MemoryIsNotGivenOutUntilItIsFreed) {
  Scenario s({host(1)});
  s.scheduler.set_foreign(kFirst, {.cards = {{.mib = 10 * kGib}}});
  s.run("fits", {.ask = sliced(8)});
  EXPECT_EQ(s.offer("large", {.ask = sliced(8)}), "");
  EXPECT_THAT(s.why("large"), HasSubstr("the most free is 6 GiB on node-0, where processes of no "
                                        "pod's assignment use 10 GiB"));
  s.scheduler.set_foreign(kFirst, {});
  EXPECT_EQ(s.decide(), "+large");
}

TEST(Foreign, ACardWithAProcessIsGivenNeitherWholeNorUnderMps) {
  Scenario s({host(2)});
  s.scheduler.set_foreign(kFirst, {.cards = {{.mib = 300}}});
  EXPECT_EQ(s.run("a", {.ask = whole(1)}).seats.front().card, 1);
  EXPECT_EQ(s.offer("b", {.ask = whole(1)}), "");
  EXPECT_EQ(s.offer("c", {.ask = gib(1)}), "");
  EXPECT_THAT(s.why("c"), HasSubstr("allow only time-slicing"));
}

TEST(Foreign, InstancesKeepTheirSlices) {
  Scenario s({host(1, mig_card())});
  s.scheduler.set_foreign(kFirst, {.cards = {{.slices = 0b1111'0000}}});
  EXPECT_EQ(s.run("a", {.ask = instance("3g.20gb")}).seats.front().start, 0);
  EXPECT_EQ(s.offer("b", {.ask = instance("1g.5gb")}), "");
}

TEST(Foreign, AnOverdrawnNodeGetsNothingUntilItIsPaidBack) {
  Scenario s({host(4)});
  s.run("a", {.ask = whole(1, 20)});
  s.scheduler.set_foreign(kFirst, {.cpu_milli = 30'000});
  EXPECT_EQ(s.offer("b", {.ask = whole(1, 3)}), "");
  EXPECT_EQ(s.end("a"), "");
  EXPECT_THAT(s.why("b"), HasSubstr("node-0, with 2 CPUs free"));
  s.scheduler.set_foreign(kFirst, {.cpu_milli = 29'000});
  EXPECT_EQ(s.decide(), "+b");
}

TEST(Foreign, NodesOfOneTypeAreToldApart) {
  Scenario s({host(1), host(1)});
  s.scheduler.set_foreign(kFirst, {.cards = {{.mib = 24 * kGib}}});
  s.run("a", {.ask = sliced(1)});
  EXPECT_EQ(s.node("a"), 1);
}

TEST(Foreign, NobodyIsEvictedFromACardThatIsOutOfOrder) {
  Scenario s({host(1)}, tenants({guarantee(1)}));
  s.run("borrower", {.ask = whole(1), .tenant = kLab});
  s.scheduler.set_foreign(kFirst, {.cards = {{.mib = 24 * kGib}}});
  s.submit("owner", {.ask = whole(1)});
  EXPECT_EQ(s.decide(1h), "");
}

TEST(Foreign, APromiseThatItSpoilsIsMadeAgainElsewhere) {
  Scenario s({host(1), host(1)}, tenants({guarantee(1)}));
  s.run("old", {.ask = whole(1), .tenant = kLab});
  s.decide(1h);
  s.run("young", {.ask = whole(1), .tenant = kLab});
  s.submit("owner", {.ask = whole(1)});
  EXPECT_EQ(s.decide(10min), "-young");
  s.scheduler.set_foreign(s.place("young").node, {.cards = {{.mib = kGib}}});
  EXPECT_EQ(s.end("young"), "-old");
  EXPECT_EQ(s.end("old"), "+owner");
}

TEST(Leaving, APodThatOthersStopHoldsItsCardAndSparesAnEviction) {
  Scenario s({host(2)}, tenants({guarantee(1)}));
  s.run("a", {.ask = whole(1), .tenant = kLab});
  s.run("b", {.ask = whole(1), .tenant = kLab});
  s.scheduler.leave(s.id("a"));
  s.submit("owner", {.ask = whole(1)});
  EXPECT_EQ(s.decide(1h), "");
  EXPECT_EQ(s.end("a"), "+owner");
}

TEST(Containers, ShareOneNodeOrWait) {
  Scenario s({host(2), host(2)});
  s.run("a", {.ask = whole(1), .nodes = only_node(0)});
  s.run("b", {.ask = whole(1), .nodes = only_node(1)});
  submit_containers(s, "pod", {whole(1), gib(4)});
  EXPECT_EQ(s.decide(), "");
  EXPECT_THAT(s.why("pod0"), HasSubstr("has 2 containers with cards, and no one node has room"));
  EXPECT_EQ(s.end("b"), "+pod0 +pod1");
  EXPECT_EQ(s.node("pod0"), 1);
  EXPECT_EQ(s.node("pod1"), 1);
}

TEST(Containers, EvictOnOneNodeThoughTheCheapestVictimsAreOnTwo) {
  Scenario s({host(2), host(2)}, tenants({guarantee(2)}));
  for (const auto& [name, node] : {std::pair("a", 0), {"b", 1}, {"c", 0}, {"d", 1}}) {
    s.run(name, {.ask = whole(1), .tenant = kLab, .nodes = only_node(node)});
    s.decide(1h);
  }
  submit_containers(s, "pod", {whole(1), whole(1)});
  EXPECT_EQ(s.decide(), "-b -d");
  s.end("b");
  EXPECT_EQ(s.end("d"), "+pod0 +pod1");
}

TEST(Containers, GetANodeKeptThatIsLargeEnoughForAll) {
  Scenario s({host(1), host(2)}, tenants({guarantee(2)}), {.min_run = std::nullopt});
  s.run("a", {.ask = whole(1), .tenant = kLab, .nodes = only_node(1)});
  submit_containers(s, "pod", {whole(1), whole(1)});
  EXPECT_EQ(s.decide(), "");
  EXPECT_EQ(s.offer("passer", {.ask = whole(1), .tenant = kLab, .nodes = only_node(1)}), "");
  EXPECT_EQ(s.end("a"), "+pod0 +pod1");
}

}  // namespace
}  // namespace rateio::cluster::neighbours_test
