#include "kube/objects/pod.h"

#include "kube/objects/names.h"
#include "net/url.h"

namespace rateio::kube {

std::string PodName::path() const {
  return "/api/v1/namespaces/" + net::percent_encode(space) + "/pods/" + net::percent_encode(name);
}

PodObject read_pod(Field pod) {
  const Field metadata = pod["metadata"];
  const Field spec = pod["spec"];
  const std::string_view phase = pod["status"]["phase"].text();
  PodObject read{
      {metadata["namespace"].string(), metadata["name"].string(), metadata["uid"].string()},
      metadata["resourceVersion"].string(),
      spec["nodeName"].string(),
      read_host_needs(pod),
      phase == "Succeeded" || phase == "Failed",
      spec["schedulerName"].text() == kSchedulerName};
  if (!read.is_ours) return read;

  read.labels = metadata["labels"].text_map();
  if (Result<Request> request = read_request(pod)) {
    read.request = std::move(*request);
  } else {
    read.malformed = request.error().message;
  }
  read.constraints = read_constraints(pod);
  if (const Field cards = metadata["annotations"][kCardsAnnotation]; cards && !read.node.empty()) {
    read.cards = decode_assignment(cards.text()).value_or(Assignment());
  }
  for (const Field gate : spec["schedulingGates"].items()) {
    (gate["name"].text() == kGate ? read.has_our_gate : read.has_other_gates) = true;
  }
  for (const Field owner : metadata["ownerReferences"].items()) {
    if (owner["controller"].is_true()) read.owner = owner["uid"].text();
  }
  read.is_terminating = static_cast<bool>(metadata["deletionTimestamp"]);
  read.grace = std::chrono::seconds(spec["terminationGracePeriodSeconds"].integer().value_or(0));
  read.created = metadata["creationTimestamp"].timestamp().value_or(Duration());
  for (const Field condition : pod["status"]["conditions"].items()) {
    if (condition["type"].text() == "Ready") read.is_ready = condition["status"].text() == "True";
    if (condition["type"].text() != "PodScheduled") continue;
    if (condition["status"].text() == "True") {
      read.scheduled = condition["lastTransitionTime"].timestamp();
    } else if (condition["reason"].text() == "Unschedulable") {
      read.unschedulable = condition["message"].text();
    }
  }
  return read;
}

// They are whole numbers, of any length.
std::string later_version(std::string_view a, std::string_view b) {
  return std::string(std::pair(a.size(), a) < std::pair(b.size(), b) ? b : a);
}

}  // namespace rateio::kube
