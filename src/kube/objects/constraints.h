// Which nodes a pod may use by its selector, its required node affinity and its tolerations.
#pragma once

#include "kube/objects/node.h"

namespace rateio::kube {

struct Requirement {
  std::string key;
  // "In", "NotIn", "Exists", "DoesNotExist", "Gt" or "Lt".
  std::string relation;
  std::vector<std::string> values;
  // It is on the node's name, and not on a label.
  bool is_on_name = false;

  friend auto operator<=>(const Requirement&, const Requirement&) = default;
};

struct Toleration {
  // Either may be empty, for any.
  std::string key;
  std::string effect;
  // "Exists", "Gt", "Lt", or else equality.
  std::string relation;
  std::string value;

  friend auto operator<=>(const Toleration&, const Toleration&) = default;
};

struct Constraints {
  TextMap selector;
  // Where there are any, all of one must hold.
  std::vector<std::vector<Requirement>> terms;
  std::vector<Toleration> tolerations;

  bool allows(const NodeObject& node) const;
  friend auto operator<=>(const Constraints&, const Constraints&) = default;
};

Constraints read_constraints(Field pod);

// A LabelSelector. One that is absent selects nothing, and one that is empty everything.
bool selects(Field selector, const TextMap& labels);

}  // namespace rateio::kube
