// Warns a container that has outgrown its memory, and then has its pod evicted.
#pragma once

#include "kube/agent/attribution.h"

namespace rateio::kube::agent {

struct Sanction {
  const LocalPod* pod = nullptr;
  bool evicts = false;
  std::string message;
};

class Overuse {
 public:
  // How often an eviction is tried while a disruption budget refuses it, at the least.
  static constexpr Duration kRetry = std::chrono::seconds(15);

  // With no grace, it only warns.
  explicit Overuse(std::optional<Duration> grace) : grace_(grace) {}

  // The time spent over the limit adds up, until the container has kept under it for a whole grace.
  std::vector<Sanction> judge(std::span<const Use> uses, Time now);

 private:
  struct Excess {
    Duration lasted{};
    Time last_seen;
    Time next_eviction;
  };

  std::optional<Duration> grace_;
  Time last_judged_;
  // By pod, container and card.
  std::map<std::array<std::string, 3>, Excess> excesses_;
};

}  // namespace rateio::kube::agent
