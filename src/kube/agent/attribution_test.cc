#include "kube/agent/attribution.h"

#include <fmt/format.h>

#include "kube/agent/conditions.h"
#include "kube/agent/scene_test.h"
#include "kube/agent/start.h"

namespace rateio::kube::agent::attribution_test {
namespace {

using enum Use::Kind;
using Attribution = Scene;

TEST(Origin, IsFoundUnderEachCgroupVersionDriverAndNamespace) {
  const std::string uid = "0a1b2c3d-0000-4000-8000-00000000beef";
  const std::string slice = "pod0a1b2c3d_0000_4000_8000_00000000beef.slice";
  const std::string id(64, 'c');
  for (const char* form : {
           "0::/kubepods.slice/kubepods-{1}/cri-containerd-{2}.scope\n",
           "0::/../../kubepods-burstable-{1}/crio-{2}.scope/container\n",
           "0::/../../pod{0}/{2}\n",
           "12:rdma:/\n4:cpu,cpuacct:/kubepods/besteffort/pod{0}/{2}\n0::/\n",
           "1:name=systemd:/system.slice/kubepods-{1}:cri-containerd:{2}\n",
           "0::/docker/{3}/kubepods/pod{0}/{2}\n",
           // What a container calls its own cgroups does not move the blame.
           "0::/kubepods/pod{0}/{2}/pod{3:.32}/{3}",
       }) {
    const std::string text = fmt::format(fmt::runtime(form), uid, slice, id, std::string(64, 'e'));
    EXPECT_EQ(read_origin(text), (Origin{uid, id})) << text;
  }
  for (const char* text :
       {"", "pod", "0::/", "0::/system.slice/podman.service", "0::/kubepods/pod"}) {
    EXPECT_EQ(read_origin(text), Origin()) << text;
  }
}

TEST(LocalPod, AnInitContainerBorrowsTheNextOnesCardsAndOnlyOurSchedulersPodsHaveAny) {
  Json json = wire::parse_json(R"({"metadata": {"uid": "u", "annotations": {}}, "spec": {
      "schedulerName": "rateio",
      "initContainers": [{"name": "warm", "resources": {"limits": {"rateio.dev/gpu": "1"}}}],
      "containers": [{"name": "log"},
                     {"name": "main", "resources": {"limits": {"rateio.dev/gpu": "1"}}}]},
      "status": {"initContainerStatuses": [{"name": "warm", "containerID": "cri-o://now",
                 "lastState": {"terminated": {"containerID": "cri-o://before"}}}]}})")
                  .value();
  member(member(member(json, "metadata"), "annotations"),
         "rateio.dev/cards") = {encode(Assignment{{"main", {{"GPU-a"}}}})};
  const Pods pods{read_local_pod(json)};
  EXPECT_EQ(pods[0].container("warm")->grants.size(), 1);
  EXPECT_THAT(pods[0].container("warm")->ids, ElementsAre("now", "before"));
  EXPECT_THAT(pods[0].container("log")->grants, IsEmpty());
  ASSERT_EQ(tenancies_of(pods).size(), 1);
  EXPECT_EQ(tenancies_of(pods)[0].container->name, "main");

  member(member(json, "spec"), "schedulerName") = {std::string("default-scheduler")};
  EXPECT_THAT(read_local_pod(json).container("main")->grants, IsEmpty());
}

TEST_F(Attribution, PodsThatShareACardEachGetTheirOwnUseAndNeverTheCardsTotal) {
  board.reading.used = mebibytes(9000);
  place("a");
  place("b");
  run("a", 1000).sm = 0.25;
  run("a", 500).sm = 0.25;
  run("b", 3000);
  run("b", 0).memory.reset();
  const std::vector<Use> found = uses();
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[0].memory, mebibytes(1500));
  EXPECT_EQ(found[0].sm, 0.5);
  EXPECT_EQ(found[1].memory, std::nullopt);
  EXPECT_EQ(found[1].sm, std::nullopt);
}

TEST_F(Attribution, WhateverHasNoGrantOfThisCardIsForeign) {
  place("elsewhere", Isolation::kWhole, "GPU-b");
  place("finished").is_finished = true;
  place("sidecar").containers.push_back({"log", {"log"}});
  for (const char* pod : {"", "unlisted", "elsewhere", "finished"}) run(pod, 100);
  origins[run("sidecar", 100).pid].container_id = "log";
  for (const Use& use : uses()) EXPECT_EQ(use.kind, kForeign) << use.title();
  EXPECT_EQ(foreign_memory(board, uses(), pods), mebibytes(500));
}

TEST_F(Attribution, AContainerThatTheStatusHasYetToNameIsNeitherForeignNorPoliced) {
  place("a").containers[0].ids.clear();
  run("a", 9000);
  EXPECT_EQ(uses()[0].kind, kAssigned);
  EXPECT_FALSE(uses()[0].needs_policing());
}

TEST_F(Attribution, APodInAnothersInstanceIsForeign) {
  place("a", Isolation::kMig).containers[0].grants[0].mig = {"1g.10gb", 0, 1, "MIG-own"};
  run("a", 100).instance = "MIG-own";
  run("a", 100).instance = "MIG-other";
  EXPECT_EQ(uses()[0].kind, kAssigned);
  EXPECT_EQ(uses()[1].kind, kForeign);
}

TEST_F(Attribution, AnMpsServerIsOursOnlyOnACardWithMpsPods) {
  origins[run("", 500).pid].command = "nvidia-cuda-mps";
  EXPECT_EQ(uses()[0].kind, kForeign);
  place("a", Isolation::kMps);
  EXPECT_EQ(uses()[0].kind, kMpsServer);
}

TEST_F(Attribution, AProcessThatOutlastsItsPodHoldsStartsBackAndIsForeignOnlyLater) {
  Leavers leavers;
  const auto look = [&](Duration time) {
    std::vector<Use> found = uses();
    leavers.excuse(found, false, at(time), 5s);
    return std::pair(foreign_memory(board, found, pods), check_vacated(found).has_value());
  };
  place("a");
  const uint32_t pid = run("a", 3000).pid;
  board.reading.used = mebibytes(3000);
  EXPECT_EQ(look(0s), std::pair(Bytes(), true));
  // As cgroup v1 shows a process that is exiting.
  origins[pid] = {"", "", "python"};
  EXPECT_EQ(look(5s), std::pair(Bytes(), false));
  pods.clear();
  origins.erase(pid);
  EXPECT_EQ(look(10s), std::pair(Bytes(), false));
  origins[pid] = {"a", "a", "python"};
  origins[run("", 500).pid].command = "miner";
  EXPECT_EQ(look(29s), std::pair(mebibytes(500), false));
  EXPECT_EQ(look(30s), std::pair(mebibytes(3500), true));
}

TEST_F(Attribution, OurMpsServerIsNotForeignAfterItsLastPod) {
  origins[run("", 500).pid].command = "nvidia-cuda-mps";
  for (const bool has_daemon : {false, true}) {
    std::vector<Use> found = uses();
    Leavers().excuse(found, has_daemon, at(0s), 5s);
    EXPECT_EQ(foreign_memory(board, found, pods), mebibytes(has_daemon ? 0 : 500));
    EXPECT_TRUE(check_vacated(found));
  }
}

TEST_F(Attribution, MemoryOfUnknownOwnersIsForeignOnlyBeyondWhatPodsWereGiven) {
  place("a");
  origins.erase(run("", 3000).pid);
  board.reading.used = mebibytes(3000);
  EXPECT_EQ(foreign_memory(board, uses(), pods), Bytes());
  board.reading.used = mebibytes(7000);
  EXPECT_EQ(foreign_memory(board, uses(), pods), mebibytes(3000));
}

TEST_F(Attribution, AnotherPluginsDeviceIsKnownByAnyOfItsNames) {
  board.index = 1;
  board.minor = 2;
  const auto holds = [&](const char* resource, const char* id) {
    return is_held({{"team", "old", "main"}, resource, {id}}, board, pods);
  };
  for (const char* id : {"GPU-a", "GPU-a::3", "GPU-a-3", "1", "1::0", "nvidia2", "nvidia2/vgpu0"}) {
    EXPECT_TRUE(holds("nvidia.com/gpu", id)) << id;
  }
  for (const char* id : {"GPU-b", "MIG-a", "11", "nvidia1", "nvidia22"}) {
    EXPECT_FALSE(holds("nvidia.com/gpu", id)) << id;
  }
  EXPECT_FALSE(holds("example.com/fpga", "1"));
  EXPECT_FALSE(holds("nvidia.com/rdma", "1"));
  place("old").is_finished = true;
  EXPECT_FALSE(holds("nvidia.com/gpu", "GPU-a"));
}

TEST(ForeignGauge, RisesAtOnceFallsSlowlyAndClearsSoon) {
  ForeignGauge gauge;
  const auto note = [&](uint64_t mib, Duration time) {
    return gauge.note(mebibytes(mib), at(time), 5s);
  };
  EXPECT_EQ(note(63, 0s), 0);
  EXPECT_EQ(note(1025, 5s), 1280);
  for (Duration time = 10s; time < 65s; time += 5s) EXPECT_EQ(note(300, time), 1280);
  EXPECT_EQ(note(300, 65s), 512);
  EXPECT_EQ(note(0, 70s), 512);
  EXPECT_EQ(note(0, 75s), 0);
}

TEST(Conditions, OneIsNewsOnceItHasLastedAndAgainOnlyMuchLaterOrAfterAnEnd) {
  Conditions conditions;
  EXPECT_FALSE(conditions.is_news("a", at(0s), 5s));
  conditions.sweep();
  EXPECT_TRUE(conditions.is_news("a", at(5s), 5s));
  EXPECT_FALSE(conditions.is_news("a", at(29min)));
  EXPECT_TRUE(conditions.is_news("a", at(31min)));
  conditions.sweep();
  conditions.sweep();
  EXPECT_TRUE(conditions.is_news("a", at(32min)));
}

}  // namespace
}  // namespace rateio::kube::agent::attribution_test
