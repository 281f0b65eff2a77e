#include "kube/agent/pod.h"

#include <algorithm>

#include "kube/objects/names.h"
#include "kube/objects/request.h"

namespace rateio::kube::agent {
namespace {

// Of a repeated variable, the last counts.
bool reads_mps_limits(Field container, size_t part) {
  return std::ranges::all_of(kVariables, [&](const Variable& variable) {
    if (!variable.name.starts_with("CUDA_MPS_")) return true;
    std::string_view source;
    for (const Field entry : container["env"].items()) {
      if (entry["name"].text() != variable.name) continue;
      source = entry["valueFrom"]["fieldRef"]["fieldPath"].text();
    }
    return source == "metadata.annotations['" + annotation_of(variable, part) + "']";
  });
}

std::vector<std::string> runtime_ids(Field status, std::string_view container) {
  std::vector<std::string> ids;
  for (const char* list :
       {"containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"}) {
    for (const Field item : status[list].items()) {
      if (item["name"].text() != container) continue;
      for (const Field run : {item, item["lastState"]["terminated"]}) {
        // "containerd://ID"
        const std::string_view id = run["containerID"].text();
        if (!id.empty()) ids.emplace_back(id.substr(id.rfind('/') + 1));
      }
    }
  }
  return ids;
}

// The container whose cards this one has.
std::string_view lender_to(const std::string& container, std::span<const Part> parts) {
  for (const Part& part : parts) {
    if (std::ranges::contains(part.forerunners, container)) return part.container;
  }
  return container;
}

}  // namespace

const LocalContainer* LocalPod::container(std::string_view called) const {
  const auto found = std::ranges::find(containers, called, &LocalContainer::name);
  return found == containers.end() ? nullptr : &*found;
}

LocalPod read_local_pod(Field pod) {
  const Field metadata = pod["metadata"];
  const Field spec = pod["spec"];
  const Field mirrored = metadata["annotations"]["kubernetes.io/config.mirror"];
  const std::string_view phase = pod["status"]["phase"].text();
  LocalPod read{metadata["uid"].string(),
                metadata["namespace"].string(),
                metadata["name"].string(),
                (mirrored ? mirrored : metadata["uid"]).string(),
                phase == "Succeeded" || phase == "Failed",
                metadata["deletionTimestamp"].timestamp()};
  Assignment assignment;
  std::vector<Part> parts;
  if (const Field text = metadata["annotations"][kCardsAnnotation];
      text && spec["schedulerName"].text() == kSchedulerName) {
    assignment = decode_assignment(text.text()).value_or(Assignment());
    parts = read_request(pod).value_or(Request()).parts;
  }
  for (const char* list : {"initContainers", "containers", "ephemeralContainers"}) {
    for (const Field item : spec[list].items()) {
      LocalContainer& container = read.containers.emplace_back(item["name"].string());
      container.ids = runtime_ids(pod["status"], container.name);
      container.user = item["securityContext"]["runAsUser"].integer();
      if (!container.user) container.user = spec["securityContext"]["runAsUser"].integer();
      const auto own = std::ranges::find(assignment, lender_to(container.name, parts),
                                         &ContainerCards::container);
      if (own == assignment.end()) continue;
      container.borrows = own->container != container.name;
      container.grants = own->grants;
      container.has_mps_limits = reads_mps_limits(item, own - assignment.begin());
    }
  }
  return read;
}

std::vector<Tenancy> tenancies_of(const Pods& pods) {
  std::vector<Tenancy> tenancies;
  for (const LocalPod& pod : pods) {
    if (pod.is_finished) continue;
    for (const LocalContainer& container : pod.containers) {
      if (container.borrows) continue;
      for (const Grant& grant : container.grants) tenancies.push_back({&pod, &container, &grant});
    }
  }
  return tenancies;
}

bool has_mps_pods(const Pods& pods, std::string_view card) {
  return std::ranges::any_of(tenancies_of(pods), [&](const Tenancy& tenancy) {
    return tenancy.grant->uuid == card && tenancy.grant->isolation == cluster::Isolation::kMps;
  });
}

}  // namespace rateio::kube::agent
