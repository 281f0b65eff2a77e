// What the agent reads of a pod on its node.
#pragma once

#include "kube/objects/assignment.h"

namespace rateio::kube::agent {

struct LocalContainer {
  std::string name;
  // The runtime's, of this run and of the last.
  std::vector<std::string> ids;
  // None where the image decides.
  std::optional<int64_t> user;
  // Whether its MPS variables are read from what the binding wrote.
  bool has_mps_limits = false;
  std::vector<Grant> grants;
  // An init container, whose grants are those of a later container.
  bool borrows = false;

  friend bool operator==(const LocalContainer&, const LocalContainer&) = default;
};

struct LocalPod {
  std::string uid;
  std::string space;
  std::string name;
  // What its cgroup is named after, which for a static pod is not its UID.
  std::string cgroup_uid;
  bool is_finished = false;
  // When the kubelet kills it, as the time since 1970. None unless it is being deleted.
  std::optional<Duration> deadline;
  std::vector<LocalContainer> containers;

  // "team/train-0"
  std::string title() const { return space + "/" + name; }
  const LocalContainer* container(std::string_view called) const;
  friend bool operator==(const LocalPod&, const LocalPod&) = default;
};

using Pods = std::vector<LocalPod>;

// Only a pod of Rateio's scheduler has grants.
LocalPod read_local_pod(Field pod);

// A grant of a pod that has not finished, once each. It points into the pods.
struct Tenancy {
  const LocalPod* pod;
  const LocalContainer* container;
  const Grant* grant;
};

std::vector<Tenancy> tenancies_of(const Pods& pods);
bool has_mps_pods(const Pods& pods, std::string_view card);

}  // namespace rateio::kube::agent
