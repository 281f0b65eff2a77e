#include "kube/agent/recut.h"

#include <random>

#include "kube/agent/scene_test.h"

namespace rateio::kube::agent::recut_test {
namespace {

struct Recutting : Scene {
  Recutting() {
    board.is_mig = true;
    board.profiles = {{"1g.10gb", 19, 1, 1, 0b111'1111},
                      {"2g.20gb", 14, 2, 2, 0b001'0101},
                      {"3g.40gb", 9, 3, 4, 0b001'0001}};
  }

  static Instance one(const char* profile, uint32_t start, const std::string& pod) {
    return {"GPU-a", profile, start, pod, "main"};
  }

  void cut(Instance instance) {
    instance.uuid = "MIG-" + instance.pod;
    board.instances.push_back({++last_id, instance.profile, instance.start,
                               find_profile(board, instance.profile)->memory_slices,
                               instance.uuid});
    claims.push_back(instance);
  }

  Recut plan() const { return plan_recut(board, {claims, wanted, tenancies_of(pods)}); }

  std::vector<Instance> claims;
  std::vector<Instance> wanted;
  uint32_t last_id = 0;
};

TEST_F(Recutting, ALargeInstanceWaitsForTheIdleOnesInItsWayAndNeedsNoOthersGone) {
  cut(one("1g.10gb", 0, "old"));
  cut(one("3g.40gb", 4, "kept"));
  wanted = {one("3g.40gb", 0, "new"), one("3g.40gb", 4, "kept")};
  EXPECT_THAT(plan().to_remove, ElementsAre(1));
  EXPECT_THAT(plan().to_cut, IsEmpty());
  EXPECT_THAT(plan().refusals, IsEmpty());
  board.instances.erase(board.instances.begin());
  EXPECT_THAT(plan().to_cut, ElementsAre(wanted[0]));
}

TEST_F(Recutting, ABusyInstanceThatNobodyWantsIsForeignAndMayYetMakeWay) {
  cut(one("2g.20gb", 2, "gone"));
  run("gone", 100).instance = "MIG-gone";
  wanted = {one("3g.40gb", 0, "new")};
  EXPECT_THAT(plan().to_remove, IsEmpty());
  EXPECT_EQ(plan().foreign_slices, 0b1100);
  EXPECT_TRUE(plan().refusals.at(0).may_pass);
}

TEST_F(Recutting, AnInstanceThatAnotherCutInOurPlaceIsNotOurs) {
  cut(one("1g.10gb", 0, "a"));
  board.instances[0].uuid = "MIG-theirs";
  EXPECT_THAT(plan().claims, IsEmpty());
  EXPECT_THAT(plan().to_remove, IsEmpty());
  EXPECT_EQ(plan().foreign_slices, 1);
}

TEST_F(Recutting, AHalfMadeInstanceIsFinishedIfItIsWantedAndOtherwiseRemoved) {
  cut(one("1g.10gb", 0, "a"));
  board.instances[0].uuid = claims[0].uuid = "";
  EXPECT_THAT(plan().to_remove, ElementsAre(1));
  wanted = claims;
  EXPECT_EQ(plan().to_complete.size(), 1);
  EXPECT_THAT(plan().ready, IsEmpty());
}

TEST_F(Recutting, WhateverIsWantedNothingOverlapsAndNothingBusyOrForeignGoes) {
  constexpr unsigned kSeed = 9;
  SCOPED_TRACE(kSeed);
  std::mt19937 random(kSeed);  // NOLINT(bugprone-random-generator-seed): it must repeat
  board.instances.push_back({999, "1g.10gb", 6, 1, "MIG-theirs"});
  for (int step = 0; step < 500; ++step) {
    if (wanted.size() > random() % 6) wanted.erase(wanted.begin());
    wanted.push_back(
        one(board.profiles[random() % 3].name.c_str(), random() % 8, std::to_string(step)));
    const device::MigInstance busy = board.instances[random() % board.instances.size()];
    board.processes = {{1, busy.uuid}};
    for (int round = 0; round < 2; ++round) {
      const Recut steps = plan();
      claims = steps.claims;
      for (const uint32_t id : steps.to_remove) {
        ASSERT_TRUE(id != busy.id && id != 999);
        std::erase_if(board.instances, [&](const auto& instance) { return instance.id == id; });
      }
      for (const Instance& instance : steps.to_cut) cut(instance);
    }
    uint32_t taken = 0;
    for (const device::MigInstance& instance : board.instances) {
      const uint32_t slices = ((1U << instance.size) - 1) << instance.start;
      ASSERT_EQ(taken & slices, 0);
      taken |= slices;
    }
    ASSERT_EQ(plan().ready.size() + plan().refusals.size(), wanted.size());
  }
  EXPECT_GT(last_id, 50);
}

}  // namespace
}  // namespace rateio::kube::agent::recut_test
