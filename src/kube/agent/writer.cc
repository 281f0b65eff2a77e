#include "kube/agent/writer.h"

#include <fmt/format.h>

#include <mutex>
#include <set>

#include "base/clock.h"
#include "base/log.h"
#include "kube/objects/bodies.h"

namespace rateio::kube::agent {

struct Writer::State {
  bool may_send_event() {
    const std::scoped_lock lock(mutex);
    if (now() - minute_began >= std::chrono::minutes(1)) {
      minute_began = now();
      events = 0;
    }
    return ++events <= kMostEventsAMinute;
  }

  void warn(const std::string& space, const Json& about, std::string_view reason,
            const std::string& message) {
    if (!may_send_event()) return;
    Json event =
        event_about(about, reason, message, std::chrono::system_clock::now().time_since_epoch());
    member(event, "metadata") = object({{"generateName", "rateio-agent."}});
    member(event, "source") = object({{"component", "rateio-agent"}, {"host", node}});
    client.send(
        {Verb::kCreate, fmt::format("/api/v1/namespaces/{}/events", space), std::move(event)},
        [](const Reply& reply) {
          if (!reply.succeeded()) log::warning("cannot record an event: {}", reply.message);
        });
  }

  void warn(const LocalPod& pod, std::string_view reason, const std::string& message) {
    log::warning("pod {}: {}", pod.title(), message);
    warn(pod.space, reference_to({pod.space, pod.name, pod.uid}), reason, message);
  }

  void note_eviction(const LocalPod& pod, const std::string& why, const Reply& reply) {
    // It has gone, or another has its name.
    if (reply.status == 404 || reply.status == 409) return;
    if (reply.succeeded()) {
      ++evictions;
      warn(pod, "GpuEvicted", "evicted: " + why);
    } else if (spared.insert(pod.uid).second) {
      warn(pod, "GpuEvictionRefused",
           fmt::format("{}, and cannot be evicted: {}", why, reply.message));
      if (spared.size() > 1000) spared.clear();
    }
  }

  Client& client;
  const std::string node;
  const std::function<void()> patched;
  std::atomic<bool> is_patching = false;
  std::atomic<uint64_t> evictions = 0;

  // The client's thread owns these.
  std::string patch_problem;
  std::set<std::string> spared;

  std::mutex mutex;
  Time minute_began;
  uint32_t events = 0;
};

Writer::Writer(Client& client, std::string node, std::function<void()> patched)
    : state_(std::make_shared<State>(client, std::move(node), std::move(patched))) {}

void Writer::patch_node(Json patch) {
  if (state_->is_patching.exchange(true)) return;
  state_->client.send(
      {Verb::kMergePatch, "/api/v1/nodes/" + state_->node, std::move(patch)},
      [state = state_](const Reply& reply) {
        const std::string problem = reply.succeeded() ? "" : reply.message;
        if (std::exchange(state->patch_problem, problem) != problem && !problem.empty()) {
          log::warning("cannot write node {}: {}", state->node, problem);
        }
        state->is_patching = false;
        if (reply.succeeded()) state->patched();
      });
}

void Writer::warn_of_node(std::string_view reason, const std::string& message) {
  log::warning("{}", message);
  // `kubectl describe node` finds events whose UID is the node's name, as the kubelet's are.
  state_->warn("default", object({{"kind", "Node"}, {"name", state_->node}, {"uid", state_->node}}),
               reason, message);
}

void Writer::warn_of_pod(const LocalPod& pod, std::string_view reason, const std::string& message) {
  state_->warn(pod, reason, message);
}

void Writer::evict(const LocalPod& pod, const std::string& why) {
  const PodName id{pod.space, pod.name, pod.uid};
  Json eviction = eviction_of(id);
  // The chart's policies ask for it.
  member(member(eviction, "metadata"), "labels") = object({{"rateio.dev/evicted-by", "agent"}});
  state_->client.send(
      {.verb = Verb::kCreate,
       .path = id.path() + "/eviction",
       .body = std::move(eviction),
       .retries = false},
      [state = state_, pod, why](const Reply& reply) { state->note_eviction(pod, why, reply); });
}

uint64_t Writer::evictions() const { return state_->evictions; }

}  // namespace rateio::kube::agent
