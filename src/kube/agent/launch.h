// Runs one of the driver's programs so that what it leaves behind outlives the agent's container.
#pragma once

#include "kube/agent/host.h"

namespace rateio::kube::agent {

struct Launch {
  // The program first, as the driver's programs see it.
  std::vector<std::string> arguments;
  // All of its environment.
  std::vector<std::string> variables;
  std::string input;
  // On the node. The program finds it at folder_inside(), and its "shm" at /dev/shm.
  fs::path folder;
  // Whether it leaves the agent's cgroup, every process of which ends with the container.
  bool outlives_agent = false;
  Duration timeout = std::chrono::seconds(5);
};

fs::path folder_inside(const Driver& driver, const fs::path& folder);

// From a container it enters the namespaces of the node's first process, which takes hostPID and
// privileges. Returns what the program printed, if it exits with 0. Else the code is kTimeout if it
// had to be killed, kInternal if it could not be run, and kUnavailable if it failed.
Result<std::string> run_on_node(const Host& host, const Driver& driver, const Launch& launch);

}  // namespace rateio::kube::agent
