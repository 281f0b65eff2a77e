// For tests: a card, and pods on it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "kube/agent/attribution.h"

namespace rateio::kube::agent {

using cluster::Isolation;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using namespace std::chrono_literals;

// A pod's UID, and its one container's id, are its name.
struct Scene : testing::Test {
  Scene() {
    board.card.uuid = "GPU-a";
    board.card.product = "NVIDIA L4";
    board.usable_mib = 24'000;
    pods.reserve(16);
  }

  LocalPod& place(const std::string& name, Isolation isolation = Isolation::kTimeSlice,
                  const std::string& card = "GPU-a") {
    LocalPod& pod = pods.emplace_back(name, "team", name, name);
    pod.containers.push_back({"main", {name}, {}, true, {{card, isolation, 4000}}});
    return pod;
  }

  // With no name, it is of no pod.
  device::BoardProcess& run(const std::string& pod, uint64_t mib) {
    const auto pid = static_cast<uint32_t>(origins.size() + 10);
    origins[pid] = {pod, pod, "python"};
    return board.processes.emplace_back(pid, "", mebibytes(mib));
  }

  std::vector<Use> uses() const { return attribute(board, origins, pods); }

  device::Board board;
  Origins origins;
  Pods pods;
};

inline Time at(Duration since_start) { return Time(1h + since_start); }

}  // namespace rateio::kube::agent
