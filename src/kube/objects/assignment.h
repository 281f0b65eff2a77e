// The cards that a pod was given, as they are written on it when it is bound.
#pragma once

#include <array>

#include "cluster/request.h"
#include "kube/objects/field.h"

namespace rateio::kube {

// What a container has of one card.
struct Grant {
  struct Mig {
    std::string profile;
    // In memory slices.
    uint32_t start = 0;
    uint32_t size = 1;
    std::string uuid;

    friend bool operator==(const Mig&, const Mig&) = default;
  };

  // The card's, also where the grant is an instance of it.
  std::string uuid;
  cluster::Isolation isolation = cluster::Isolation::kWhole;
  uint32_t mib = 0;
  // Of the compute. With 0, none is set aside and there is no cap.
  uint32_t percent = 0;
  std::optional<Mig> mig;

  // Whether nothing stops the container from going beyond it.
  bool is_advisory() const { return isolation == cluster::Isolation::kTimeSlice; }
  friend bool operator==(const Grant&, const Grant&) = default;
};

struct ContainerCards {
  std::string container;
  // Not empty, and alike but for their cards and places.
  std::vector<Grant> grants;

  friend bool operator==(const ContainerCards&, const ContainerCards&) = default;
};

// In the order of Request::parts. An init container that ends has the cards of its part.
using Assignment = std::vector<ContainerCards>;

std::string encode(const Assignment& assignment);
// An error is a predicate.
Result<Assignment> decode_assignment(std::string_view text);

// The webhook points these variables of a container at annotations that the binding brings.
struct Variable {
  std::string_view name;
  std::string_view key;
};

inline constexpr auto kVariables = std::to_array<Variable>({
    {"NVIDIA_VISIBLE_DEVICES", "devices"},
    {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "mps-memory"},
    {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "mps-compute"},
    {"RATEIO_GPU_MEMORY_MIB", "mib"},
    {"RATEIO_GPU_ISOLATION", "isolation"},
});

// "rateio.dev/env-0-devices". `part` is a place in Request::parts.
std::string annotation_of(const Variable& variable, size_t part);

// All that a binding writes on the pod.
TextMap annotations_of(const Assignment& assignment);

}  // namespace rateio::kube
