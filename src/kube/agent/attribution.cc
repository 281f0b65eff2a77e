#include "kube/agent/attribution.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::kube::agent {
namespace {

// The kernel keeps 15 letters of "nvidia-cuda-mps-server".
constexpr std::string_view kMpsServerCommand = "nvidia-cuda-mps";

const Grant* grant_for(const LocalContainer& container, std::string_view card,
                       std::string_view instance) {
  const auto found = std::ranges::find_if(container.grants, [&](const Grant& grant) {
    return grant.uuid == card && (grant.mig ? grant.mig->uuid : "") == instance;
  });
  return found == container.grants.end() ? nullptr : &*found;
}

Use classify(const std::string& card, const device::BoardProcess& process, const Origin& origin,
             const Pods& pods) {
  const auto pod = std::ranges::find(pods, origin.pod_uid, &LocalPod::cgroup_uid);
  if (origin.pod_uid.empty() || pod == pods.end()) {
    const bool is_server =
        origin.pod_uid.empty() && origin.command == kMpsServerCommand && has_mps_pods(pods, card);
    return {.card = card,
            .kind = is_server ? Use::Kind::kMpsServer : Use::Kind::kForeign,
            .command = origin.command};
  }
  Use use{card, Use::Kind::kForeign, &*pod};
  bool pod_has_grant = false;
  for (const LocalContainer& container : pod->containers) {
    const Grant* grant = pod->is_finished ? nullptr : grant_for(container, card, process.instance);
    pod_has_grant = pod_has_grant || grant != nullptr;
    if (!std::ranges::contains(container.ids, origin.container_id)) continue;
    use.container = &container;
    use.grant = grant;
  }
  if (use.container != nullptr ? use.grant != nullptr : pod_has_grant) {
    use.kind = Use::Kind::kAssigned;
  }
  return use;
}

template <typename T>
void add_known(std::optional<T>& sum, const std::optional<T>& part) {
  sum = sum && part ? std::optional(*sum + *part) : std::nullopt;
}

// "GPU-uuid", with "::3" or "-3" after it for a share; an index; or GKE's "nvidia0" and
// "nvidia0/vgpu1". What names a MIG instance is left out, since that counts as foreign slices.
bool names_card(std::string_view id, const device::Board& board) {
  if (id.starts_with(board.card.uuid)) return true;
  if (id.substr(0, id.find("::")) == std::to_string(board.index)) return true;
  return board.minor && !board.is_mig &&
         id.substr(0, id.find('/')) == fmt::format("nvidia{}", *board.minor);
}

}  // namespace

bool Use::needs_policing() const {
  if (grant == nullptr) return false;
  if (grant->isolation == cluster::Isolation::kMps) return pids.size() > 1 || mps_clients.empty();
  return grant->is_advisory();
}

std::string Use::title() const {
  if (pod == nullptr) return fmt::format("process {} (pid {})", quote(command), pids.front());
  if (container == nullptr) return "pod " + pod->title();
  return fmt::format("container {} of pod {}", quote(container->name), pod->title());
}

std::vector<Use> attribute(const device::Board& board, const Origins& origins, const Pods& pods) {
  std::vector<Use> uses;
  for (const device::BoardProcess& process : board.processes) {
    const auto origin = origins.find(process.pid);
    const Use own = origin == origins.end()
                        ? Use{board.card.uuid}
                        : classify(board.card.uuid, process, origin->second, pods);
    auto use = std::ranges::find_if(uses, [&](const Use& other) {
      return std::tie(own.kind, own.pod, own.container, own.grant, own.command) ==
             std::tie(other.kind, other.pod, other.container, other.grant, other.command);
    });
    if (use == uses.end()) use = uses.insert(use, own);
    use->pids.push_back(process.pid);
    if (process.is_mps_client) use->mps_clients.push_back(process.pid);
    add_known(use->memory, process.memory);
    add_known(use->sm, process.sm);
  }
  return uses;
}

void Leavers::excuse(std::span<Use> uses, bool has_daemon, Time now, Duration interval) {
  std::erase_if(assigned_, [&](const auto& entry) {
    return now - entry.second >= kIntervalsToLeave * interval;
  });
  for (Use& use : uses) {
    if (use.kind == Use::Kind::kAssigned) {
      for (const uint32_t pid : use.pids) assigned_[pid] = now;
    } else if (has_daemon && use.command == kMpsServerCommand) {
      use.kind = Use::Kind::kMpsServer;
    } else if (std::ranges::all_of(use.pids,
                                   [&](uint32_t pid) { return assigned_.contains(pid); })) {
      use.kind = Use::Kind::kLeaving;
    }
  }
}

Bytes foreign_memory(const device::Board& board, std::span<const Use> uses, const Pods& pods) {
  Bytes foreign;
  Bytes explained;
  bool knows_all = board.knows_processes;
  for (const Use& use : uses) {
    const Bytes memory = use.memory.value_or(Bytes());
    knows_all = knows_all && use.memory && use.kind != Use::Kind::kUnknown;
    if (use.kind == Use::Kind::kForeign) foreign = foreign + memory;
    if (use.kind == Use::Kind::kMpsServer || use.kind == Use::Kind::kLeaving) {
      explained = explained + memory;
    }
  }
  if (knows_all || !board.reading.used) return foreign;
  // What cannot be attributed may be the pods' own, as far as they were given memory.
  for (const Tenancy& tenancy : tenancies_of(pods)) {
    if (tenancy.grant->uuid != board.card.uuid) continue;
    explained = explained + mebibytes(tenancy.grant->mib);
  }
  return std::max(foreign, *board.reading.used - std::min(*board.reading.used, explained));
}

bool is_held(const Holding& holding, const device::Board& board, const Pods& pods) {
  const bool has_finished = std::ranges::any_of(pods, [&](const LocalPod& pod) {
    return pod.is_finished && pod.space == holding.holder.space && pod.name == holding.holder.pod;
  });
  // An index could be that of any kind of device.
  const bool is_nvidias =
      holding.resource.starts_with("nvidia.com/") && holding.resource.contains("gpu");
  return !has_finished && std::ranges::any_of(holding.devices, [&](const std::string& id) {
    return (is_nvidias || id.starts_with("GPU-")) && names_card(id, board);
  });
}

uint32_t ForeignGauge::note(Bytes measured, Time now, Duration interval) {
  const auto exact = static_cast<uint32_t>(measured.count >> 20);
  const uint32_t mib = exact < kFloorMib ? 0 : (exact + kStepMib - 1) / kStepMib * kStepMib;
  if (mib > 0) {
    while (!peaks_.empty() && peaks_.back().first <= mib) peaks_.pop_back();
    peaks_.emplace_back(mib, now);
  }
  if (!peaks_.empty() && now - peaks_.back().second >= kIntervalsToClear * interval) peaks_.clear();
  while (!peaks_.empty() && now - peaks_.front().second >= kIntervalsToFall * interval) {
    peaks_.pop_front();
  }
  return peaks_.empty() ? 0 : peaks_.front().first;
}

}  // namespace rateio::kube::agent
