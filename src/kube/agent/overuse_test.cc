#include "kube/agent/overuse.h"

#include "kube/agent/scene_test.h"
#include "kube/agent/start.h"

namespace rateio::kube::agent::overuse_test {
namespace {

struct Policing : Scene {
  // A letter for each reading, 10 s apart: "w" for a warning, and "E" for an eviction.
  std::string read(std::initializer_list<uint64_t> readings) {
    std::string story;
    for (const uint64_t mib : readings) {
      board.processes.front().memory = mebibytes(mib);
      const std::vector<Sanction> sanctions = overuse.judge(uses(), at(time += 10s));
      if (sanctions.empty()) story += '.';
      for (const Sanction& sanction : sanctions) story += sanction.evicts ? 'E' : 'w';
    }
    return story;
  }

  Overuse overuse{30s};
  Duration time{};
};

TEST_F(Policing, APodOverItsMemoryIsWarnedOnceAndEvictedAfterTheGraceUntilItGoes) {
  place("a");
  run("a", 0);
  EXPECT_EQ(read({4000, 4001, 4001, 4001, 4001, 4001, 4001}), ".w..E.E");
  pods[0].deadline = 1s;
  EXPECT_EQ(read({4001, 4001}), "..");
}

TEST_F(Policing, DippingUnderTheLimitDoesNotStartTheGraceAgainButStayingUnderDoes) {
  place("a");
  run("a", 0);
  EXPECT_EQ(read({5000, 5000, 5000, 100, 5000, 5000}), "w....E");
  EXPECT_EQ(read({100, 100, 100, 100, 5000, 5000}), "....w.");
}

TEST_F(Policing, WithNoGraceItOnlyWarns) {
  overuse = Overuse(std::nullopt);
  place("a");
  run("a", 0);
  EXPECT_EQ(read({5000, 5000, 5000, 5000, 5000}), "w....");
}

TEST_F(Policing, AnMpsPodIsPolicedOnlyWhereTheDaemonsCapDoesNotHoldIt) {
  place("a", Isolation::kMps);
  run("a", 0).is_mps_client = true;
  EXPECT_EQ(read({4200}), ".");
  run("a", 3000).is_mps_client = true;
  EXPECT_EQ(read({3000}), "w");
  board.processes.pop_back();
  board.processes[0].is_mps_client = false;
  EXPECT_TRUE(uses()[0].needs_policing());
}

TEST_F(Policing, AWholeCardAndUnknownMemoryAreLeftAlone) {
  place("a", Isolation::kWhole);
  place("b");
  run("a", 0);
  run("b", 9000);
  run("b", 0).memory.reset();
  EXPECT_EQ(read({9000, 9000}), "..");
}

using Start = Scene;

TEST_F(Start, IsRefusedWhereTheCardIsNoLongerAsItWasAssigned) {
  LocalPod& pod = place("a", Isolation::kMps);
  const auto problem = [&] {
    const auto seats = find_seats(pod, pod.containers[0], std::span(&board, 1), {});
    return seats ? "" : seats.error().message;
  };
  EXPECT_EQ(problem(), "");
  pod.containers.push_back({"init", {}, {}, false, pod.containers[0].grants, true});
  EXPECT_THAT(problem(), HasSubstr("without its limits"));
  pod.containers[0].grants.push_back({"GPU-b", Isolation::kMps});
  EXPECT_THAT(problem(), HasSubstr("can have only one"));
  board.is_mig = true;
  EXPECT_THAT(problem(), HasSubstr("now in MIG mode"));
  board.reading.lost = "it must be reset";
  EXPECT_THAT(problem(), HasSubstr("it must be reset"));
}

TEST_F(Start, AContainerNeverGetsTheInstanceThatAnotherHasInItsPlace) {
  LocalPod& pod = place("a", Isolation::kMig);
  pod.containers[0].grants[0].mig = {"1g.10gb", 0, 1, "MIG-1"};
  board.is_mig = true;
  board.instances = {{7, "1g.10gb", 0, 1, "MIG-1"}};
  std::vector<Instance> ready{{"GPU-a", "1g.10gb", 0, "b", "main", "MIG-1"}};
  EXPECT_FALSE(find_seats(pod, pod.containers[0], std::span(&board, 1), ready));
  ready[0].pod = "a";
  EXPECT_EQ(find_seats(pod, pod.containers[0], std::span(&board, 1), ready)->front().instance->id,
            7);
}

TEST_F(Start, AnMpsClientKeepsWorkingUntilJustBeforeItsPodIsKilled) {
  place("a", Isolation::kMps).deadline = 100s;
  place("b", Isolation::kMps);
  run("a", 1).is_mps_client = true;
  run("b", 1).is_mps_client = true;
  EXPECT_THAT(doomed_clients(uses(), 96s), IsEmpty());
  EXPECT_THAT(doomed_clients(uses(), 97s), ElementsAre(10));
}

}  // namespace
}  // namespace rateio::kube::agent::overuse_test
