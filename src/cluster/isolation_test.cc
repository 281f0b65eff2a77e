#include "cluster/scenario_test.h"

namespace rateio::cluster::isolation_test {
namespace {

using enum Isolation;

Ask share(Isolation isolation, uint32_t size, uint32_t compute_milli = 0) {
  return {
      .cards = 1, .card_mib = size * kGib, .compute_milli = compute_milli, .isolation = isolation};
}

std::string refusal(Scenario& s, Pod pod) {
  const Result<> result = s.scheduler.submit(s.named("p", std::move(pod)), s.now);
  return result ? "" : result.error().message;
}

// How many of `count` such pods start at once.
size_t starts(Scenario& s, size_t count, const Ask& ask) {
  for (size_t i = 0; i < count; ++i) s.submit(std::to_string(i), {.ask = ask});
  return std::ranges::count(s.decide(), '+');
}

TEST(Isolation, PodsThatArriveTogetherDoNotOvercommitACard) {
  Scenario s({host(1)});
  EXPECT_EQ(starts(s, 3, gib(12)), 2);
  EXPECT_EQ(s.end("0"), "+2");
}

TEST(Isolation, MemoryIsCountedInWholeMib) {
  Scenario s({host(1, {"L40", 46'068})});
  EXPECT_EQ(starts(s, 24, {.cards = 1, .card_mib = 2000}), 23);
  EXPECT_EQ(s.offer("over", {.ask = {.cards = 1, .card_mib = 69}}), "");
  s.run("rest", {.ask = {.cards = 1, .card_mib = 68}});
}

TEST(Isolation, PartsThatAddUpToOneFitACardOfAnOddSize) {
  Scenario s({host(1, {"H100", 81'559})});
  EXPECT_EQ(starts(s, 9, {.cards = 1, .memory_milli = 125}), 8);
}

TEST(Isolation, ComputeIsNotOvercommittedEither) {
  for (const Isolation isolation : {kMps, kTimeSlice}) {
    Scenario s({host(1)});
    EXPECT_EQ(starts(s, 4, share(isolation, 1, 300)), 3);
    s.run("rest", {.ask = share(isolation, 1, 100)});
  }
}

TEST(Isolation, ComputeAloneBringsTheSamePartOfTheMemory) {
  Scenario s({host(1)});
  EXPECT_EQ(s.run("a", {.ask = {.cards = 1, .compute_milli = 250}}).cut.mib, 6 * kGib);
}

TEST(Isolation, MpsTakesNoMoreClientsThanItsServerDoes) {
  Scenario s({host(1)});
  EXPECT_EQ(starts(s, 49, {.cards = 1, .card_mib = 100, .isolation = kMps}), 48);
  EXPECT_THAT(s.why("48"), HasSubstr("that card has its limit of 48 sharers"));
}

TEST(Isolation, AWholeCardIsNotSharedHoweverLittleItsPodNeeds) {
  Scenario s({host(1)});
  EXPECT_EQ(s.run("a", {.ask = share(kWhole, 1)}).cut.mib, 24 * kGib);
  EXPECT_EQ(s.offer("b", {.ask = share(kWhole, 1)}), "");
  EXPECT_EQ(s.offer("c", {.ask = gib(1)}), "");
}

TEST(Isolation, ACardChangesModeOnlyWhenEmpty) {
  Scenario s({host(1)});
  s.run("a", {.ask = share(kMps, 1)});
  s.run("b", {.ask = share(kMps, 1)});
  EXPECT_EQ(s.offer("sliced", {.ask = share(kTimeSlice, 1)}), "");
  EXPECT_EQ(s.end("a"), "");
  EXPECT_EQ(s.end("b"), "+sliced");
}

TEST(Isolation, TheClassDecidesUnlessThePodDoes) {
  Scenario s({host(4), host(1, mig_card())});
  const auto got = [&](const std::string& name, Class rank, const Ask& ask) {
    return s.run(name, {.ask = ask, .rank = rank}).cut.isolation;
  };
  EXPECT_EQ(got("a", Class::kOnline, gib(4)), kMig);
  EXPECT_EQ(got("b", Class::kBatch, gib(4)), kMps);
  EXPECT_EQ(got("c", Class::kExperiment, gib(4)), kTimeSlice);
  EXPECT_EQ(got("d", Class::kOnline, whole(1)), kWhole);
  EXPECT_EQ(got("e", Class::kOnline, share(kTimeSlice, 4)), kTimeSlice);
  // The MIG card has no instance so large left.
  EXPECT_EQ(got("f", Class::kOnline, gib(22)), kMps);
}

TEST(Isolation, APolicyCanKeepAClassFromSharing) {
  Rules rules;
  rules.isolation[index_of(Class::kOnline)] = {kWhole};
  Scenario s({host(1), host(1, mig_card())}, tenants(), rules);
  EXPECT_EQ(s.run("a", {.ask = gib(4), .rank = Class::kOnline}).charge(), kOneCard);
  EXPECT_EQ(s.offer("b", {.ask = gib(4), .rank = Class::kOnline}), "");
}

TEST(Isolation, MigModeIsTheAdministratorsChoice) {
  Scenario plain({host(1, {"A100-40GB", 40'960})});
  EXPECT_EQ(plain.offer("a", {.ask = share(kMig, 4)}), "");
  EXPECT_THAT(plain.why("a"), HasSubstr("no such card is in MIG mode"));
  Scenario cut({host(1, mig_card())});
  EXPECT_EQ(cut.offer("a", {.ask = share(kMps, 4)}), "");
  EXPECT_THAT(cut.why("a"), HasSubstr("every such card is in MIG mode"));
  EXPECT_EQ(cut.run("all", {.ask = whole(1)}).cut.mib, 40'192);
}

TEST(Isolation, AVgpuIsACardOfItsOwnSize) {
  Scenario s({host(2, {"A40-8Q", 8 * kGib})});
  EXPECT_EQ(s.offer("large", {.ask = gib(9)}), "");
  EXPECT_EQ(s.run("half", {.ask = gib(4)}).charge(), Amount{500'000});
  EXPECT_EQ(s.run("all", {.ask = whole(1)}).cut.mib, 8 * kGib);
}

TEST(Isolation, NamesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_isolation("TimeSlicing"), kTimeSlice);
  EXPECT_EQ(parse_isolation("MPS"), kMps);
  EXPECT_EQ(parse_isolation("shared"), std::nullopt);
  EXPECT_EQ(find_card_model("NVIDIA H100 80GB HBM3")->name, "H100-80GB");
  EXPECT_THAT(find_card_model("a100").error().message, HasSubstr("A100-40GB, A100-80GB"));
}

TEST(Isolation, AnAskThatContradictsItselfIsRefused) {
  const std::vector<std::pair<Ask, std::string>> cases{
      {{.card_mib = 1}, "but for no cards"},
      {{.profile = "1g.5gb"}, "but for no cards"},
      {{.cards = 65}, "asks for 65 cards, and the limit is 64"},
      {{.cards = 1, .compute_milli = 1001}, "more than all of a card"},
      {{.cards = 1, .card_mib = 1, .memory_milli = 1}, "both as a size and as a part"},
      {{.cards = 1, .isolation = kMps, .profile = "1g.5gb"}, "but its isolation is mps"},
      {{.cards = 1, .card_mib = 20 * kGib, .profile = "1g.5gb"}, "both a MIG profile and a size"}};
  Scenario s({host(1)});
  for (const auto& [ask, text] : cases) EXPECT_THAT(refusal(s, {.ask = ask}), HasSubstr(text));
  EXPECT_THAT(refusal(s, {.tenant = TenantId{3}}), HasSubstr("no known tenant"));
  EXPECT_THAT(refusal(s, {.gang_size = 2}), HasSubstr("names no gang"));
  EXPECT_EQ(s.scheduler.ledger().size(), 0);
}

TEST(Isolation, APodThatRunsAlreadyIsAdoptedOnlyOnAFreePlace) {
  const Placement at = Scenario({host(1)}).run("a", {.ask = gib(16)});
  Scenario s({host(1)});
  EXPECT_TRUE(s.scheduler.adopt(s.named("a", {.ask = gib(16)}), at, s.now));
  EXPECT_FALSE(s.scheduler.adopt(s.named("b", {.ask = gib(16)}), at, s.now));
  EXPECT_EQ(s.offer("c", {.ask = gib(9)}), "");
  EXPECT_EQ(s.end("a"), "+c");
}

}  // namespace
}  // namespace rateio::cluster::isolation_test
