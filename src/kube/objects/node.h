// What Rateio reads of a Node.
#pragma once

#include "kube/objects/inventory.h"

namespace rateio::kube {

struct Taint {
  std::string key;
  std::string value;
  std::string effect;

  friend bool operator==(const Taint&, const Taint&) = default;
};

struct NodeObject {
  std::string name;
  TextMap labels;
  // Those that keep pods away. A cordon is one.
  std::vector<Taint> taints;
  // Allocatable.
  uint32_t cpu_milli = 0;
  uint32_t host_mib = 0;
  // Whether the kubelet offers the agent's slots.
  bool has_slots = false;
  std::optional<Inventory> inventory;
  // What is wrong with an inventory that could not be read.
  std::string unreadable;
  // The value of kInstancesAnnotation.
  std::string wanted;

  bool has_opted_in() const;
  // Why it gets no new pods, or nothing if it does.
  std::string closed_because() const;
  friend bool operator==(const NodeObject&, const NodeObject&) = default;
};

NodeObject read_node(Field node);

}  // namespace rateio::kube
