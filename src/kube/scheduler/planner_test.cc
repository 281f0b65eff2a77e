#include "kube/scheduler/world_test.h"

namespace rateio::kube::world::planner_test {

TEST(Planner, PodsCreatedAtOnceDoNotOvercommitACard) {
  World w({make_node("n", 1)});
  for (const char* name : {"a", "b", "c"}) w.create(name, asking(12));
  w.settle(1s);
  EXPECT_EQ(w.bound(), 2);
  EXPECT_TRUE(w.pods["c"].has_our_gate);
  ASSERT_EQ(w.notes.size(), 1);
  EXPECT_THAT(w.notes[0].message, HasSubstr("needs 12 GiB on one card"));
  w.settle(20min);
  EXPECT_EQ(w.notes.size(), 1);
  w.settle(20min);
  EXPECT_EQ(w.notes.size(), 2);
}

TEST(Planner, NothingIsPlacedBeforeTheSync) {
  Planner planner({});
  planner.put_node(make_node("n", 1));
  planner.put_pod({.id = {"ads", "a", "a"}, .is_ours = true, .request = asking(1)}, {});
  EXPECT_TRUE(planner.decide({}).empty());
  EXPECT_THAT(planner.filter("a", "1", {"n"}, {}).error, HasSubstr("not yet"));
}

TEST(Planner, ATerminatingPodHoldsItsCardAlsoOverARestart) {
  World w({make_node("n", 1)});
  w.create("a", asking(0));
  w.create("b", asking(0));
  w.settle();
  w.terminate("a");
  w.settle(1s);
  w.restart();
  w.settle(1s);
  EXPECT_EQ(w.node_of("b"), "");
  w.remove("a");
  w.settle();
  EXPECT_EQ(w.node_of("b"), "n");
}

TEST(Planner, APodWhoseDeletionWasMissedIsFreedByTheNextList) {
  World w({make_node("n", 1)});
  w.create("a", asking(0));
  w.create("b", asking(0));
  w.settle();
  w.pods.erase("a");
  w.planner->keep_pods({"b"}, w.now);
  w.settle();
  EXPECT_EQ(w.node_of("b"), "n");
}

TEST(Planner, ABindingOfAnEarlierTermCannotLandOnACardGivenAwaySince) {
  World w({make_node("n", 1)});
  w.stalls = [&] { return w.stalled.empty(); };
  w.create("old", asking(0));
  while (w.stalled.empty())
    w.pass(w.watch) || w.pass(w.replies) || w.pass(w.calls) || w.pass(w.cycles);
  Request urgent = asking(0);
  urgent.rank = Class::kOnline;
  w.create("urgent", urgent);
  w.restart();
  w.settle(1s);
  w.pass(w.stalled);
  EXPECT_EQ(w.node_of("urgent"), "n");
  EXPECT_EQ(w.node_of("old"), "");
}

TEST(Planner, TheLateReplyToAnEarlierPatchDoesNotPassForAFence) {
  World w({make_node("n", 1)});
  w.stalls = [&] { return w.stalled.empty(); };
  w.create("a", asking(0));
  for (World::Lane* lane : {&w.watch, &w.calls, &w.cycles}) ASSERT_TRUE(w.pass(*lane));
  // The call of `bind` and its timeout both overtake the reply to the lifting of the gate.
  w.pass(w.replies, 1);
  w.pass(w.replies, 1);
  w.pass(w.replies);
  EXPECT_EQ(w.planner->mirror().find("a")->stage, Stage::kBinding);
  w.pass(w.calls);
  w.pass(w.stalled);
  EXPECT_EQ(w.bound(), 0);
}

TEST(Planner, OtherSchedulersPodsAndForeignProcessesCount) {
  World w({make_node("busy", 1), make_node("taken", 1)});
  w.nodes["taken"].inventory->cards[0].foreign_mib = 20'000;
  w.write(w.nodes["taken"]);
  w.write(w.pods["db"] = {.id = {"x", "db", "db"}, .node = "busy", .host = {31'000}});
  Request request = asking(0);
  request.host = {2000};
  w.create("a", request);
  w.settle();
  EXPECT_THAT(w.why("a"), HasSubstr("needs 2 CPUs beside its cards; the nearest fit is busy"));
  w.remove("db");
  w.settle();
  EXPECT_EQ(w.node_of("a"), "busy");
}

TEST(Planner, AFaultyCardAndAClosedNodeGetNoPods) {
  World w({make_node("n", 1)});
  w.nodes["n"].inventory->cards[0].problem = "Xid 79";
  w.write(w.nodes["n"]);
  w.create("a", asking(1));
  w.settle(1s);
  EXPECT_EQ(w.bound(), 0);
  w.nodes["n"] = make_node("n", 1);
  w.nodes["n"].has_slots = false;
  w.write(w.nodes["n"]);
  w.settle(1s);
  EXPECT_THAT(w.why("a"), HasSubstr("node n takes no pods, because its agent is not serving"));
  w.write(w.nodes["n"] = make_node("n", 1));
  w.settle();
  EXPECT_EQ(w.bound(), 1);
}

TEST(Planner, ACordonedNodesCardsAreClosedAndAWaitingPodHearsOfIt) {
  NodeObject node = make_node("n", 2);
  node.taints = {{"node.kubernetes.io/unschedulable", "", "NoSchedule"}};
  World w({node});
  w.create("a", asking(0));
  w.settle();
  EXPECT_THAT(w.why("a"), HasSubstr("node n takes no pods, because it is cordoned"));
  w.create("pinned", asking(0));
  w.pods["pinned"].constraints.selector = {{"kubernetes.io/hostname", "cpu"}};
  w.write(w.pods["pinned"]);
  w.settle();
  EXPECT_THAT(w.why("pinned"), testing::EndsWith("meets its node selector and affinity"));
  const ModelFigures figures = count_models(w.planner->mirror()).at(0);
  EXPECT_EQ(figures.closed, 2);
  EXPECT_EQ(figures.empty, 0);
}

TEST(Planner, ANodeThatKubeSchedulerRefusesIsTradedForAnother) {
  World w({make_node("first", 1), make_node("second", 1)});
  w.passes = [](const PodObject& pod, const std::string& node) {
    return pod.id.uid == "c" || node == "second";
  };
  w.create("a", asking(0));
  w.settle();
  EXPECT_EQ(w.node_of("a"), "second");
  w.create("b", asking(0));
  w.settle();
  EXPECT_THAT(w.why("b"), HasSubstr("turned it away from first"));
  w.create("c", asking(0));
  w.settle();
  EXPECT_EQ(w.node_of("c"), "first");
}

TEST(Planner, APodThatPassesNoFilterHoldsNoCardAndEvictsNobody) {
  World w({make_node("n", 1)}, {make_tenant("ads", 1), make_tenant("lab")});
  w.passes = [](const PodObject& pod, const std::string&) { return pod.id.uid != "stuck"; };
  w.create("stuck", asking(0));
  w.create("other", asking(0), "lab");
  w.settle(1min);
  EXPECT_THAT(w.why("stuck"), HasSubstr("kube-scheduler says: no volume"));
  EXPECT_EQ(w.node_of("other"), "n");
  EXPECT_FALSE(w.pods["other"].is_terminating);
}

namespace {

// Its owner is guaranteed both cards, and a borrower's controller replaces whatever is evicted.
struct StuckOwner : World {
  StuckOwner()
      : World({make_node("m", 1), make_node("n", 1)}, {make_tenant("ads", 2), make_tenant("lab")}) {
    passes = [this](const PodObject& pod, const std::string&) {
      return pod.id.uid != "stuck" || is_cured;
    };
    create("stuck", asking(0));
    settle();
    for (const char* name : {"a", "b"}) create(name, asking(0), "lab");
    settle(5s);
  }

  void kube_scheduler_says(const std::string& text) {
    pods["stuck"].unschedulable = refusal = text;
    write(pods["stuck"]);
  }

  size_t evictions_in(std::chrono::seconds time) {
    size_t count = 0;
    for (; time > 0s; --time) {
      settle(1s);
      for (const auto& [uid, pod] : std::map(pods)) {
        if (!pod.is_terminating) continue;
        remove(uid);
        create(uid + "+", asking(0), "lab");
        ++count;
      }
    }
    return count;
  }

  bool is_cured = false;
};

}  // namespace

TEST(Planner, APodThatPassesNoFilterEvictsNobodyInTheNextTermEither) {
  StuckOwner w;
  w.restart();
  EXPECT_EQ(w.evictions_in(120s), 0);
  EXPECT_THAT(w.why("stuck"), HasSubstr("kube-scheduler says: no volume"));
  w.is_cured = true;
  w.write(w.pods["stuck"]);
  EXPECT_EQ(w.evictions_in(5s), 1);
  EXPECT_NE(w.node_of("stuck"), "");
}

TEST(Planner, ARefusalThatNeverChangesEndsTheEvictions) {
  StuckOwner w;
  w.kube_scheduler_says("1 Insufficient cpu, 1 no volume");
  w.restart();
  EXPECT_EQ(w.evictions_in(120s), 1);
}

TEST(Planner, AnOwnerReclaimsOnceOnlyTheBorrowersCpusAreInItsWay) {
  StuckOwner w;
  w.passes = [&](const PodObject& pod, const std::string& node) {
    return pod.id.uid != "stuck" ||
           std::ranges::none_of(w.pods, [&](const auto& each) { return each.second.node == node; });
  };
  w.kube_scheduler_says("2 Insufficient cpu");
  EXPECT_EQ(w.evictions_in(30s), 1);
  EXPECT_NE(w.node_of("stuck"), "");
}

TEST(Planner, AGangWithOneProtectedPodIsNotTriedAgainAtOnce) {
  World w({make_node("n", 2)}, {make_tenant("ads", 2), make_tenant("lab")});
  for (const char* name : {"a", "b"}) w.create(name, asking(0, "g", 2), "lab");
  w.settle(5s);
  w.budgeted = {"b"};
  w.create("owner", asking(0));
  for (int i = 0; i < 100; ++i) w.pass(w.watch) || w.pass(w.replies) || w.pass(w.calls);
  EXPECT_EQ(std::ranges::count(w.notes, "Spared", &Note::reason), 1);
}

TEST(Planner, AnInstanceIsCutBeforeTheGateIsLiftedAndDroppedWithItsPod) {
  World w({make_node("n", 1, true)});
  w.cut = [](Instance&) {};
  w.create("a", asking(4));
  w.settle(1s);
  EXPECT_TRUE(w.pods["a"].has_our_gate);
  w.nodes["n"].inventory->instances.at(0).uuid = "MIG-1";
  w.write(w.nodes["n"]);
  w.settle();
  EXPECT_EQ(w.pods["a"].cards.at(0).grants.at(0).mig->uuid, "MIG-1");
  w.remove("a");
  w.settle();
  EXPECT_EQ(w.nodes["n"].wanted, "[]");
}

TEST(Planner, APodTriesAnotherNodeWhereAnInstanceCannotBeCut) {
  for (const bool is_silent : {false, true}) {
    World w({make_node("bad", 1, true), make_node("good", 1, true)});
    w.cut = [&](Instance& each) {
      if (each.card == "good-0") each.uuid = "MIG-1";
      if (each.card == "bad-0" && !is_silent) each.problem = "in use";
    };
    w.create("a", asking(4));
    w.settle(is_silent ? 11s : 0s);
    EXPECT_EQ(w.node_of("a"), "good");
    EXPECT_THAT(w.notes.at(0).message, HasSubstr(is_silent ? "did not cut" : "in use"));
  }
}

TEST(Planner, NoPodOfAGangIsBoundUnlessAllPassTheFilters) {
  World w({make_node("n", 2)});
  w.passes = [](const PodObject& pod, const std::string&) { return pod.id.uid != "b"; };
  for (const char* name : {"a", "b"}) w.create(name, asking(0, "g", 2));
  w.settle(1min);
  EXPECT_EQ(w.bound(), 0);
  w.passes = [](auto&, auto&) { return true; };
  w.write(w.pods["b"]);
  w.settle(1s);
  EXPECT_EQ(w.bound(), 2);
}

TEST(Planner, AGangLeftPartlyBoundIsCompletedOrEvicted) {
  for (const bool has_room : {true, false}) {
    World w({make_node("n", 2)});
    for (const char* name : {"a", "b"}) w.create(name, asking(0, "g", 2));
    while (w.bound() == 0)
      w.pass(w.watch) || w.pass(w.replies) || w.pass(w.calls) || w.pass(w.cycles);
    w.calls.clear();
    if (!has_room) w.nodes["n"].inventory->cards[1].problem = "lost";
    w.restart();
    w.settle(15s);
    EXPECT_EQ(w.bound(), has_room ? 2 : 1);
    EXPECT_EQ(w.pods["a"].is_terminating, !has_room);
  }
}

TEST(Planner, AGangsRetriedPodRunsThoughAnotherHasFinished) {
  World w({make_node("n", 3)});
  for (const char* name : {"a", "b", "c", "extra"}) w.create(name, asking(0, "g", 3));
  w.settle();
  EXPECT_THAT(w.why("extra"), HasSubstr("is one too many for gang"));
  w.remove("a");
  w.settle();
  EXPECT_EQ(w.node_of("extra"), "n");
  w.remove("b");
  w.remove("c");
  w.create("retry", asking(0, "g", 3));
  w.settle(11s);
  EXPECT_EQ(w.node_of("retry"), "n");
  EXPECT_FALSE(w.pods["extra"].is_terminating);
}

TEST(Planner, AGangsRetriedPodRunsThoughAllTheOthersHaveFinished) {
  const auto runs_after = [](const std::vector<std::string>& owners) {
    World w({make_node("n", 3)});
    for (size_t i = 0; i < owners.size(); ++i) {
      w.planner->finishers().put({.id = {"ads", "done", std::to_string(i)},
                                  .request = asking(0, "g", 3),
                                  .owner = owners[i]});
    }
    w.create("retry", asking(0, "g", 3));
    w.pods["retry"].owner = "job";
    w.write(w.pods["retry"]);
    w.settle(11s);
    return w.bound() == 1;
  };
  EXPECT_TRUE(runs_after({"job", "job"}));
  EXPECT_FALSE(runs_after({"job"}));
  EXPECT_FALSE(runs_after({"yesterday's", "yesterday's"}));
  // These were a whole round of their own.
  EXPECT_FALSE(runs_after({"job", "job", "job"}));
}

TEST(Planner, AnOwnerReclaimsFromWhomeverABudgetLetsGo) {
  World w({make_node("n", 2)}, {make_tenant("ads", 1), make_tenant("lab")});
  w.create("old", asking(0), "lab");
  w.settle(1min);
  w.create("young", asking(0), "lab");
  w.settle(5s);
  w.budgeted = {"young"};
  w.create("owner", asking(0));
  w.settle();
  EXPECT_FALSE(w.pods["young"].is_terminating);
  ASSERT_TRUE(w.pods["old"].is_terminating);
  w.create("passer", asking(0), "lab");
  w.remove("old");
  w.settle(1s);
  EXPECT_EQ(w.node_of("owner"), "n");
  EXPECT_EQ(w.planner->evictions().at({"lab", "reclaim"}), 1);
  const Field status(w.statuses["lab"]);
  EXPECT_EQ(status["borrowed"].text(), "1");
  EXPECT_EQ(status["waiting"].integer(), 1);
}

TEST(Planner, APodThatWaitsBehindASlowExitTakesACardThatComesFree) {
  for (const Duration pause : {1s, 60s}) {
    World w({make_node("m", 1), make_node("n", 1)});
    for (const char* name : {"slow", "quick"}) w.create(name, asking(0));
    w.settle();
    w.terminate("slow");
    w.create("next", asking(0));
    w.settle(pause);
    EXPECT_THAT(w.why("next"), HasSubstr("has a place on m"));
    w.remove("quick");
    w.settle(6s);
    EXPECT_EQ(w.node_of("next"), "n");
  }
}

TEST(Planner, AVictimGetsItsOwnTimeToStopUpToTheLimit) {
  for (const std::chrono::seconds own : {30s, 86'400s}) {
    World w({make_node("n", 1)}, {make_tenant("ads", 1), make_tenant("lab")});
    w.create("borrower", asking(0), "lab");
    w.pods["borrower"].grace = own;
    w.settle(5s);
    w.create("owner", asking(0));
    w.settle();
    EXPECT_EQ(w.pods["borrower"].grace, std::min(own, 600s));
  }
}

TEST(Planner, AFaultyTenantLosesNoPodAndSpoilsNoOther) {
  World w({make_node("n", 2)}, {make_tenant("ads", 1), make_tenant("lab", 2)});
  w.create("service", asking(0));
  w.settle(1min);
  w.tenants[0] = make_tenant("ads", 2, 1);
  w.planner->put_tenant(w.tenants[0]);
  w.create("more", asking(1));
  for (const char* name : {"a", "b"}) w.create(name, asking(0), "lab");
  w.settle(1min);
  EXPECT_FALSE(w.pods["service"].is_terminating);
  EXPECT_EQ(w.node_of("a"), "n");
  EXPECT_THAT(w.why("more"), HasSubstr("guaranteed 2 cards, but limited to 1"));
  EXPECT_EQ(Field(w.statuses["ads"])["conditions"].items().at(0)["status"].text(), "False");
}

TEST(Planner, CardTimeIsCountedFromTheBindingToTheEndThroughARebuild) {
  World w({make_node("n", 1)});
  w.create("a", asking(6));
  w.settle(10s);
  w.write(w.nodes["m"] = make_node("m", 1));
  w.terminate("a");
  w.settle(10s);
  w.remove("a");
  w.settle(10s);
  const auto lines = w.planner->mirror().meter().read(w.now);
  ASSERT_EQ(lines.size(), 1);
  EXPECT_EQ(lines[0].first, (CardMeter::Account{"default", "ads", "L4", Class::kBatch, ""}));
  EXPECT_DOUBLE_EQ(lines[0].second, 5);
}

TEST(Planner, UnmetDemandStopsAtTheLimit) {
  World w({make_node("n", 1)}, {make_tenant("ads", 0, 3)});
  for (const char* name : {"a", "b", "c", "d", "e"}) w.create(name, asking(0));
  w.settle();
  EXPECT_EQ(count_tenants(w.planner->mirror()).at(0).unmet, cluster::kOneCard * 2);
}

}  // namespace rateio::kube::world::planner_test
