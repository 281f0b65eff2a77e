#include "kube/objects/bodies.h"

#include "base/text.h"

namespace rateio::kube {
namespace {

constexpr size_t kLongestEvent = 1024;

std::string clipped(std::string text) {
  if (text.size() <= kLongestEvent) return text;
  text.resize(kLongestEvent - 3);
  while (!is_utf8(text)) text.pop_back();
  return text + "...";
}

}  // namespace

Json reference_to(const PodName& pod) {
  return object({{"apiVersion", "v1"},
                 {"kind", "Pod"},
                 {"namespace", pod.space},
                 {"name", pod.name},
                 {"uid", pod.uid}});
}

Json event_about(Json reference, std::string_view reason, std::string message, Duration time) {
  return object({{"involvedObject", std::move(reference)},
                 {"type", "Warning"},
                 {"reason", reason},
                 {"message", clipped(std::move(message))},
                 {"firstTimestamp", to_timestamp(time)},
                 {"lastTimestamp", to_timestamp(time)},
                 {"count", 1}});
}

Json eviction_of(const PodName& pod) {
  return object({{"apiVersion", "policy/v1"},
                 {"kind", "Eviction"},
                 {"metadata", object({{"namespace", pod.space}, {"name", pod.name}})},
                 {"deleteOptions", object({{"preconditions", object({{"uid", pod.uid}})}})}});
}

}  // namespace rateio::kube
