// What the scheduler reads of a Pod.
#pragma once

#include "kube/objects/assignment.h"
#include "kube/objects/constraints.h"
#include "kube/objects/request.h"

namespace rateio::kube {

struct PodName {
  std::string space;
  std::string name;
  std::string uid;

  // "NAMESPACE/NAME".
  std::string text() const { return space + "/" + name; }
  std::string path() const;
};

struct PodObject {
  PodName id;
  std::string version;
  // Empty until it is bound.
  std::string node;
  HostNeeds host;
  bool is_finished = false;
  // It names our scheduler. The rest is read only then.
  bool is_ours = false;

  TextMap labels;
  Request request;
  // Why its request cannot be read, as a predicate.
  std::string malformed;
  Constraints constraints;
  // What was written on it as it was bound.
  Assignment cards;
  bool has_our_gate = false;
  bool has_other_gates = false;
  bool is_terminating = false;
  bool is_ready = false;
  std::chrono::seconds grace{};
  // Both since 1970.
  Duration created{};
  std::optional<Duration> scheduled;
  // Why kube-scheduler last found no node for it.
  std::string unschedulable;
  // The UID of its controller, if it has one.
  std::string owner;
};

PodObject read_pod(Field pod);

// Of two resource versions of one object.
std::string later_version(std::string_view a, std::string_view b);

}  // namespace rateio::kube
