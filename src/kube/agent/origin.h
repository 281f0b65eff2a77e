// Whose a process is, by its cgroup.
#pragma once

#include <string>
#include <string_view>

namespace rateio::kube::agent {

struct Origin {
  // Both are empty for a process of no pod.
  std::string pod_uid;
  std::string container_id;
  // As in /proc/PID/comm.
  std::string command;

  friend bool operator==(const Origin&, const Origin&) = default;
};

// Reads /proc/PID/cgroup of either version and either driver, from any cgroup namespace.
Origin read_origin(std::string_view cgroups);

}  // namespace rateio::kube::agent
