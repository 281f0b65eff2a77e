#include "kube/agent/origin.h"

#include <algorithm>
#include <ranges>

namespace rateio::kube::agent {
namespace {

std::string_view run_at(std::string_view text, size_t at, std::string_view letters) {
  return text.substr(at, text.find_first_not_of(letters, at) - at);
}

std::string find_container_id(std::string_view path) {
  for (size_t at = 0; at < path.size();) {
    const std::string_view run = run_at(path, at, "0123456789abcdef");
    if (run.size() == 64) return std::string(run);
    at += run.size() + 1;
  }
  return "";
}

// ".../podUID/ID" or ".../kubepods-burstable-podU_I_D.slice/cri-containerd-ID.scope". The outermost
// counts, since a container may name the cgroups below its own as it likes.
Origin read_cgroup_path(std::string_view path) {
  for (size_t at = path.find("pod", 1); at != std::string_view::npos;
       at = path.find("pod", at + 1)) {
    std::string uid(run_at(path, at + 3, "0123456789abcdef-_"));
    // A static pod's is a hash.
    if ((path[at - 1] != '/' && path[at - 1] != '-') || (uid.size() != 36 && uid.size() != 32)) {
      continue;
    }
    std::ranges::replace(uid, '_', '-');
    return {uid, find_container_id(path.substr(at + 3 + uid.size()))};
  }
  return {};
}

}  // namespace

Origin read_origin(std::string_view cgroups) {
  for (const auto line : std::views::split(cgroups, '\n')) {
    if (Origin origin = read_cgroup_path(std::string_view(line)); !origin.pod_uid.empty()) {
      return origin;
    }
  }
  return {};
}

}  // namespace rateio::kube::agent
