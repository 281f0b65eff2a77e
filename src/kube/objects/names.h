// What Rateio's parts call things on Kubernetes. Users' manifests rely on these.
#pragma once

#include <string_view>

namespace rateio::kube {

inline constexpr std::string_view kSchedulerName = "rateio";
inline constexpr std::string_view kGate = "rateio.dev/queue";
inline constexpr std::string_view kTenantsPath = "/apis/rateio.dev/v1alpha1/tenants";

// The label, with the value "true", of a node or a namespace that has opted in.
inline constexpr std::string_view kShareLabel = "rateio.dev/share";
// Of a node, for gangs.
inline constexpr std::string_view kZoneLabel = "topology.kubernetes.io/zone";
inline constexpr std::string_view kRackLabel = "rateio.dev/rack";
// On the pods of `rateio serve`, with the name of their pool.
inline constexpr std::string_view kPoolLabel = "rateio.dev/pool";

// A container's limits. The first is also the device plugin's resource, whose devices are slots.
inline constexpr std::string_view kCardsLimit = "rateio.dev/gpu";
inline constexpr std::string_view kMemoryLimit = "rateio.dev/gpu-memory";
inline constexpr std::string_view kMemoryMilliLimit = "rateio.dev/gpu-memory-milli";
inline constexpr std::string_view kComputeLimit = "rateio.dev/gpu-compute";

// Annotations that a pod sets.
inline constexpr std::string_view kClassAnnotation = "rateio.dev/class";
inline constexpr std::string_view kIsolationAnnotation = "rateio.dev/isolation";
inline constexpr std::string_view kModelAnnotation = "rateio.dev/gpu-model";
inline constexpr std::string_view kProfileAnnotation = "rateio.dev/mig-profile";
inline constexpr std::string_view kGangAnnotation = "rateio.dev/gang";
inline constexpr std::string_view kGangSizeAnnotation = "rateio.dev/gang-size";

// Annotations that only the scheduler sets on a pod: its cards, what its containers' variables are
// read from, and a stamp whose change wakes kube-scheduler and voids any binding still on its way.
inline constexpr std::string_view kCardsAnnotation = "rateio.dev/cards";
inline constexpr std::string_view kVariablePrefix = "rateio.dev/env-";
inline constexpr std::string_view kTurnAnnotation = "rateio.dev/turn";

// On a node: the first is its agent's, and the second the scheduler's.
inline constexpr std::string_view kInventoryAnnotation = "rateio.dev/inventory";
inline constexpr std::string_view kInstancesAnnotation = "rateio.dev/mig-wanted";

}  // namespace rateio::kube
