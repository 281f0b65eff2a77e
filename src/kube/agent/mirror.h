// The agent's node and the pods bound to it, as the API has them.
#pragma once

#include <mutex>
#include <thread>

#include "kube/agent/pod.h"
#include "kube/agent/stance.h"
#include "kube/client/client.h"

namespace rateio::kube::agent {

// Safe from any thread. The client must outlive it.
class Mirror {
 public:
  struct View {
    OwnNode node;
    Pods pods;
  };

  // `changed` is called on the watches' threads.
  Mirror(Client& client, std::string node, std::function<void()> changed);

  // None until both have been listed, and while there is no such node.
  std::optional<View> view() const;

  // These ask the API, since a watch may lag. Where it does not answer, the second falls back on
  // the watch, so that containers can restart meanwhile.
  Result<Pods> fetch_pods() const;
  Result<LocalPod> fetch_pod(const std::string& space, const std::string& name) const;

 private:
  template <typename T>
  struct Copy {
    // By UID.
    std::optional<std::map<std::string, T>> whole;
    std::optional<std::map<std::string, T>> listing;
  };

  template <typename T>
  Watcher keep(Copy<T>& copy, T (*read)(Field));

  Client& client_;
  const std::string node_;
  const std::function<void()> changed_;
  mutable std::mutex mutex_;
  Copy<OwnNode> nodes_;
  Copy<LocalPod> pods_;
  std::jthread node_watch_;
  std::jthread pod_watch_;
};

// Whether it could be the name of a node, a namespace or a pod, and so needs no escaping.
bool is_object_name(std::string_view name);

}  // namespace rateio::kube::agent
