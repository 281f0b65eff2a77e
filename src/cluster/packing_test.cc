#include "cluster/scenario_test.h"

namespace rateio::cluster::packing_test {
namespace {

using testing::ElementsAre;

// The layouts to which nothing can be added, of those that go on from `taken` at slice `from`.
int full_layouts(const MigRules& mig, Slices taken = 0, uint8_t from = 0, uint32_t compute = 0) {
  EXPECT_LE(compute, mig.compute_slices());
  bool is_full = true;
  int count = 0;
  for (size_t profile = 0; profile < mig.profiles().size(); ++profile) {
    for (uint32_t start = 0; start < mig.memory_slices(); ++start) {
      if (!mig.allows(taken, profile, start)) continue;
      is_full = false;
      if (start < from) continue;
      count += full_layouts(mig, taken | mig.slices_of(profile, start), start,
                            compute + mig.profiles()[profile].compute_slices);
    }
  }
  return is_full ? 1 : count;
}

TEST(Mig, CardsHaveThePublishedNumbersOfLayouts) {
  EXPECT_EQ(full_layouts(MigRules(mig_card("A30").profiles)), 5);
  for (const char* name : {"A100-40GB", "A100-80GB", "H100", "H200", "B200"}) {
    const auto all = mig_card(name).profiles;
    EXPECT_EQ(full_layouts(MigRules(all)), 78) << name;
    std::vector<MigProfile> without_double(all.begin(), all.end());
    without_double.erase(without_double.begin() + 1);
    EXPECT_EQ(full_layouts(MigRules(without_double)), 19) << name;
  }
}

TEST(Mig, APodGetsTheSmallestProfileThatFits) {
  const auto got = [](Ask ask, std::string_view model = "A100-40GB") {
    ask.cards = 1;
    Scenario s({host(1, mig_card(model))});
    return mig_card(model).profiles[s.run("a", {.ask = ask}).cut.profile].name;
  };
  EXPECT_EQ(got({.card_mib = 4864}), "1g.5gb");
  EXPECT_EQ(got({.card_mib = 4865}), "1g.10gb");
  EXPECT_EQ(got({.card_mib = 4865, .compute_milli = 200}), "2g.10gb");
  EXPECT_EQ(got({.card_mib = 10 * kGib}), "3g.20gb");
  EXPECT_EQ(got({.memory_milli = 500}), "3g.20gb");
  EXPECT_EQ(got({.compute_milli = 143}), "1g.5gb");
  EXPECT_EQ(got({.compute_milli = 500}), "4g.20gb");
  EXPECT_EQ(got({.card_mib = 10 * kGib}, "H200"), "1g.18gb");
  EXPECT_EQ(got({.card_mib = 10 * kGib}, "A30"), "2g.12gb");
}

TEST(Mig, SmallInstancesLeaveRoomForLargeOnesInAnyOrder) {
  for (std::vector<std::string> profiles : {std::vector<std::string>{"3g.20gb", "4g.20gb"},
                                            {"1g.5gb", "2g.10gb", "4g.20gb"},
                                            {"1g.10gb", "2g.10gb", "4g.20gb"}}) {
    do {
      Scenario s({host(1, mig_card())});
      for (const std::string& profile : profiles) s.run(profile, {.ask = instance(profile)});
    } while (std::ranges::next_permutation(profiles).found);
  }
}

TEST(Mig, OnlyFreeSlicesAreCutAnew) {
  Scenario s({host(1, mig_card())});
  std::array<std::string, 7> at;
  for (const char* name : {"a", "b", "c", "d", "e", "f", "g"}) {
    at.at(s.run(name, {.ask = instance("1g.5gb")}).seats[0].start) = name;
  }
  EXPECT_EQ(s.offer("pair", {.ask = instance("2g.10gb")}), "");
  EXPECT_EQ(s.end(at[1]), "");
  // Two slices in a row are free, but no such instance can start at the first.
  EXPECT_EQ(s.end(at[2]), "");
  EXPECT_EQ(s.end(at[3]), "+pair");
  EXPECT_EQ(s.place("pair").seats[0].start, 2);
}

TEST(Mig, OneInstanceOfACardHasTheMediaEngines) {
  Scenario s({host(1, mig_card())});
  s.run("a", {.ask = instance("1g.5gb+me")});
  EXPECT_EQ(s.offer("b", {.ask = instance("1g.5gb.me")}), "");
  EXPECT_THAT(s.why("b"), HasSubstr("media engines are taken"));
  s.run("c", {.ask = instance("1g.5gb")});
  EXPECT_EQ(s.end("a"), "+b");
}

// Cards that are in no pair are on other NUMA nodes.
NodeSpec wired(size_t cards, const std::vector<std::tuple<size_t, size_t, Link>>& pairs) {
  Topology topology(cards, std::vector(cards, Link::kFar));
  for (const auto& [a, b, link] : pairs) topology[a][b] = topology[b][a] = link;
  NodeSpec node = host(cards);
  node.topology = std::make_shared<const Topology>(std::move(topology));
  return node;
}

std::vector<int> cards_of(const Placement& placement) {
  return placement.seats | std::views::transform(&Seat::card) | std::ranges::to<std::vector<int>>();
}

TEST(Packing, NvLinkComesBeforeASwitchAndThatBeforeNuma) {
  Scenario s({wired(8, {{0, 7, Link::kNuma}, {1, 6, Link::kSwitch}, {2, 5, Link::kNvLink}})});
  EXPECT_THAT(cards_of(s.run("a", {.ask = whole(2)})), ElementsAre(2, 5));
  EXPECT_THAT(cards_of(s.run("b", {.ask = whole(2)})), ElementsAre(1, 6));
  EXPECT_THAT(cards_of(s.run("c", {.ask = whole(2)})), ElementsAre(0, 7));
}

TEST(Packing, TheBetterWiredNodeWinsOverTheTighterFit) {
  Scenario s({wired(2, {{0, 1, Link::kSwitch}}), wired(16, {{9, 14, Link::kNvLink}})});
  EXPECT_THAT(cards_of(s.run("a", {.ask = whole(2)})), ElementsAre(9, 14));
}

TEST(Packing, OneCardIsNotTakenFromALinkedPair) {
  Scenario s({wired(3, {{0, 1, Link::kNvLink}})});
  EXPECT_THAT(cards_of(s.run("a", {.ask = whole(1)})), ElementsAre(2));
}

TEST(Packing, AGangGetsOneNodeOrElseOneRackOrElseOneZone) {
  const auto nodes_for = [](uint32_t size) {
    std::vector<NodeSpec> nodes;
    for (const std::string where : {"a1", "b1", "a2", "b2", "b1", "c1"}) {
      nodes.push_back(host(where == "c1" ? 2 : 1));
      nodes.back().zone = where.substr(0, 1);
      nodes.back().rack = where.substr(1);
    }
    Scenario s(nodes);
    std::vector<std::multiset<size_t>> gangs;
    for (const std::string name : {"g", "h"}) {
      s.submit_gang(name, size, {.ask = whole(1)});
      s.decide();
      gangs.emplace_back();
      for (uint32_t i = 0; i < size; ++i) gangs.back().insert(s.node(name + std::to_string(i)));
    }
    return gangs;
  };
  EXPECT_THAT(nodes_for(2), ElementsAre(ElementsAre(5, 5), ElementsAre(1, 4)));
  EXPECT_THAT(nodes_for(3).front(), ElementsAre(1, 3, 4));
}

// Shows the packer what kinds of pod come.
void teach(Scenario& s, const std::vector<Ask>& mix) {
  for (size_t i = 0; i < 60; ++i) {
    const Pod pod = s.named("lesson", {.ask = mix[i % mix.size()]});
    EXPECT_TRUE(s.scheduler.submit(pod, s.now));
    s.scheduler.end(pod.id);
  }
}

TEST(LeastWaste, SharesFillOneCardAndLeaveTheOthersWhole) {
  Scenario s({host(2), host(2)});
  for (const char* name : {"a", "b", "c", "d"}) s.run(name, {.ask = gib(6)});
  s.run("two", {.ask = whole(2)});
  s.run("one", {.ask = whole(1)});
}

TEST(LeastWaste, TheMixDecidesWhichRemaindersAreWorthKeeping) {
  const auto node_for_small = [](uint32_t usual) {
    Scenario s({host(1), host(1)});
    s.run("leaves 8", {.ask = gib(16), .nodes = only_node(0)});
    s.run("leaves 11", {.ask = gib(13), .nodes = only_node(1)});
    teach(s, {gib(usual)});
    return index_of(s.run("small", {.ask = gib(3)}).node);
  };
  EXPECT_EQ(node_for_small(8), 1);
  EXPECT_EQ(node_for_small(11), 0);
}

TEST(LeastWaste, TheOnlyNodeThatARarePodFitsIsKeptForIt) {
  NodeSpec roomy = host(4);
  roomy.cpu_milli = 128'000;
  Scenario s({roomy, host(4), host(4), host(4)});
  std::vector<Ask> mix(20, whole(1, 8));
  mix[0] = whole(4, 120);
  std::fill_n(mix.begin() + 1, 9, whole(4, 16));
  teach(s, mix);
  s.run("hungry", {.ask = whole(1, 14)});
  s.run("rare", {.ask = mix[0]});
}

TEST(LeastWaste, WherePodsComeAndGoTheyAreKeptToFewNodes) {
  const auto nodes_used = [](bool has_ends) {
    Scenario s(std::vector(8, host(8)));
    for (int i = 0; i < 200; ++i) {
      const std::string name = "passing " + std::to_string(i);
      s.submit(name, {.ask = whole(1, 1 + i % 7)});
      if (has_ends) s.decide();
      s.end(name);
    }
    std::set<NodeId> used;
    for (uint32_t i = 0; i < 12; ++i) {
      used.insert(s.run(std::to_string(i), {.ask = whole(1, 5)}).node);
    }
    return used.size();
  };
  // While the cluster only fills, it rather balances each node's CPU against its cards.
  EXPECT_LT(nodes_used(true), nodes_used(false));
}

TEST(LeastWaste, InstancesDoNotOpenTheCardsThatWholeOnesNeed) {
  Scenario s(std::vector(8, host(8, mig_card())));
  std::vector<Ask> mix;
  for (const MigProfile& profile : mig_card().profiles)
    mix.push_back(instance(std::string(profile.name)));
  teach(s, mix);
  // Each round takes 21 slices, and all of them 63 of the 64 cards.
  for (size_t i = 0; i < 24 * mix.size(); ++i)
    s.run(std::to_string(i), {.ask = mix[i % mix.size()]});
}

TEST(LeastWaste, AScarceModelIsKeptForPodsThatNeedIt) {
  for (const std::string scarce : {"L4", "A10"}) {
    Scenario s({host(2), host(2, {"A10", 24 * kGib})});
    const Ask choosy{.cards = 1, .models = {scarce}};
    teach(s, {choosy, whole(1)});
    s.run("a", {.ask = whole(1)});
    s.run("b", {.ask = whole(1)});
    s.run("c", {.ask = choosy});
    s.run("d", {.ask = choosy});
  }
}

TEST(LeastWaste, CardsAreNotStrandedForWantOfCpu) {
  NodeSpec roomy = host(4);
  roomy.cpu_milli = 64'000;
  Scenario s({host(4), roomy});
  teach(s, {whole(1, 8)});
  s.run("no cards", {.ask = whole(0, 16)});
  s.run("hungry", {.ask = whole(1, 24)});
  for (int i = 0; i < 7; ++i) s.run(std::to_string(i), {.ask = whole(1, 8)});
}

}  // namespace
}  // namespace rateio::cluster::packing_test
