// What a pod asks for, in Rateio's own form. The webhook rewrites the other forms into it.
#pragma once

#include "cluster/request.h"
#include "kube/objects/field.h"

namespace rateio::kube {

inline constexpr size_t kMostParts = 16;

// A container, or a sidecar, with cards of its own.
struct Part {
  std::string container;
  // Init containers that end before it starts, and use its cards until then. The kubelet passes
  // their slots on to the next container that asks for any, which is this one.
  std::vector<std::string> forerunners;
  // With no CPU, host memory or models.
  cluster::Ask ask;
  // It asked for a share of several cards, which MPS cannot give, and gets them whole.
  bool is_widened = false;

  friend bool operator==(const Part&, const Part&) = default;
};

// Of the whole pod, as kube-scheduler counts them.
struct HostNeeds {
  uint32_t cpu_milli = 0;
  uint64_t bytes = 0;

  // Rounded up.
  uint32_t mib() const;
  friend bool operator==(HostNeeds, HostNeeds) = default;
};

struct Request {
  // Sidecars and then containers, in the pod's order. Empty for a pod with no cards.
  std::vector<Part> parts;
  HostNeeds host;
  std::optional<Class> rank;
  // As written: "A100", or "!T4" for one that it must not get.
  std::vector<std::string> models;
  std::string gang;
  uint32_t gang_size = 1;
  int32_t priority = 0;
  std::optional<Duration> run_limit;

  friend bool operator==(const Request&, const Request&) = default;
};

// An error is a predicate of the pod, and names the field and the remedy.
Result<Request> read_request(Field pod);

HostNeeds read_host_needs(Field pod);

// Whether a pod that names these models may get this one. A name matches whole words of a model in
// any letter case, so "A100" matches "A100-80GB" and "A10" does not.
bool allows_model(std::span<const std::string> names, std::string_view model);

}  // namespace rateio::kube
