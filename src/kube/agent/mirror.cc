#include "kube/agent/mirror.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::kube::agent {
namespace {

Call quick_read(std::string path) {
  return {.path = std::move(path), .timeout = std::chrono::seconds(5), .retries = false};
}

}  // namespace

template <typename T>
Watcher Mirror::keep(Copy<T>& copy, T (*read)(Field)) {
  const auto change = [this](const auto& apply) {
    std::unique_lock lock(mutex_);
    const bool has_changed = apply();
    lock.unlock();
    if (has_changed) changed_();
  };
  Watcher watcher;
  watcher.list_begun = [change, &copy] { change([&] { return !copy.listing.emplace().empty(); }); };
  watcher.list_whole = [change, &copy] {
    change([&] { return (copy.whole = std::exchange(copy.listing, {})).has_value(); });
  };
  watcher.put = [change, read, &copy](const Json& json) {
    const T item = read(json);
    change([&] {
      T& kept = (copy.listing ? *copy.listing : *copy.whole)[item.uid];
      return std::exchange(kept, item) != item && !copy.listing;
    });
  };
  watcher.removed = [change, &copy](const Json& json) {
    change([&] { return copy.whole->erase(Field(json)["metadata"]["uid"].string()) > 0; });
  };
  return watcher;
}

Mirror::Mirror(Client& client, std::string node, std::function<void()> changed)
    : client_(client),
      node_(std::move(node)),
      changed_(std::move(changed)),
      node_watch_(client.watch({.path = "/api/v1/nodes", .fields = "metadata.name=" + node_},
                               keep(nodes_, read_own_node))),
      pod_watch_(client.watch({.path = "/api/v1/pods", .fields = "spec.nodeName=" + node_},
                              keep(pods_, read_local_pod))) {}

std::optional<Mirror::View> Mirror::view() const {
  const std::scoped_lock lock(mutex_);
  if (!nodes_.whole || nodes_.whole->empty() || !pods_.whole) return std::nullopt;
  View view{nodes_.whole->begin()->second};
  for (const auto& entry : *pods_.whole) view.pods.push_back(entry.second);
  return view;
}

Result<Pods> Mirror::fetch_pods() const {
  const Reply reply =
      client_.call(quick_read("/api/v1/pods?fieldSelector=spec.nodeName%3D" + node_));
  if (!reply.succeeded()) {
    return fail(Code::kUnavailable, "cannot list the node's pods: {}", reply.message);
  }
  Pods pods;
  for (const Field item : Field(reply.body)["items"].items()) pods.push_back(read_local_pod(item));
  return pods;
}

Result<LocalPod> Mirror::fetch_pod(const std::string& space, const std::string& name) const {
  if (!is_object_name(space) || !is_object_name(name)) {
    return fail(Code::kInvalid, "{} is no pod's name", quote(space + "/" + name));
  }
  // The kubelet gives only the name, which the watch may still show on an earlier pod.
  const Reply reply =
      client_.call(quick_read(fmt::format("/api/v1/namespaces/{}/pods/{}", space, name)));
  const Field pod(reply.body);
  if (reply.succeeded() && pod["spec"]["nodeName"].text() == node_) return read_local_pod(pod);
  if (reply.succeeded() || reply.status == 404) {
    return fail(Code::kInvalid, "no such pod is bound to node {}", node_);
  }
  for (const LocalPod& known : view().value_or(View()).pods) {
    // One that has run and is not being deleted is restarting, and has not been replaced.
    const bool has_run = std::ranges::any_of(
        known.containers, [](const auto& container) { return !container.ids.empty(); });
    if (known.space == space && known.name == name && has_run && !known.deadline) return known;
  }
  return fail(Code::kUnavailable, "cannot read the pod: {}", reply.message);
}

bool is_object_name(std::string_view name) {
  return !name.empty() && name.size() <= 253 && name.front() != '.' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string_view::npos;
}

}  // namespace rateio::kube::agent
