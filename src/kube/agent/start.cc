#include "kube/agent/start.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::kube::agent {
namespace {

// A pod's deadline is in whole seconds, and the agent looks once a second.
constexpr Duration kBeforeKill = std::chrono::seconds(3);

Result<Seat> find_seat(const Instance& own, const Grant& grant,
                       std::span<const device::Board> boards, std::span<const Instance> ready) {
  const auto board = std::ranges::find_if(
      boards, [&](const device::Board& one) { return one.card.uuid == grant.uuid; });
  if (board == boards.end()) {
    return fail(Code::kUnavailable, "card {} is lost, or is not on this node", quote(grant.uuid));
  }
  if (board->reading.lost) {
    return fail(Code::kUnavailable, "card {} is lost: {}", grant.uuid, *board->reading.lost);
  }
  if (board->is_mig != grant.mig.has_value()) {
    return fail(Code::kUnavailable,
                "card {} is {} MIG mode; delete the pod to have it placed again", grant.uuid,
                board->is_mig ? "now in" : "no longer in");
  }
  if (!grant.mig) return Seat{&*board};
  const auto cut =
      std::ranges::find_if(ready, [&](const Instance& one) { return one.answers(own); });
  const auto instance = std::ranges::find(board->instances, own.start, &device::MigInstance::start);
  if (cut == ready.end() || instance == board->instances.end()) {
    return fail(Code::kUnavailable, "its MIG instance {} at slice {} of card {} is not cut",
                quote(own.profile), own.start, grant.uuid);
  }
  // The container's variables name the old one, and cannot be changed.
  if (cut->uuid != grant.mig->uuid) {
    return fail(Code::kNotFound, "its MIG instance {} is gone, as after a reboot",
                quote(grant.mig->uuid));
  }
  return Seat{&*board, &*instance};
}

}  // namespace

Result<std::vector<Seat>> find_seats(const LocalPod& pod, const LocalContainer& container,
                                     std::span<const device::Board> boards,
                                     std::span<const Instance> ready) {
  if (container.grants.empty() || pod.is_finished) {
    return fail(Code::kInvalid,
                "it was assigned no cards; only the scheduler \"rateio\" assigns them");
  }
  std::vector<Seat> seats;
  for (const Grant& grant : container.grants) {
    const Grant::Mig mig = grant.mig.value_or(Grant::Mig());
    const Instance own{grant.uuid, mig.profile, mig.start, pod.uid, container.name};
    seats.push_back(RATEIO_TRY(find_seat(own, grant, boards, ready)));
    if (grant.isolation != cluster::Isolation::kMps) continue;
    if (container.grants.size() > 1) {
      return fail(Code::kInvalid, "it has {} cards, and an MPS client can have only one",
                  container.grants.size());
    }
    // An init container starts under the name of the one that lends it its cards.
    if (std::ranges::any_of(pod.containers, [&](const LocalContainer& one) {
          return one.grants == container.grants && !one.has_mps_limits;
        })) {
      return fail(
          Code::kInvalid,
          "it would run without its limits, since its CUDA_MPS variables are not those that "
          "Rateio's webhook sets");
    }
  }
  return seats;
}

Result<> check_vacated(std::span<const Use> uses) {
  const auto leaving = std::ranges::find(uses, Use::Kind::kLeaving, &Use::kind);
  if (leaving == uses.end()) return {};
  return fail(Code::kUnavailable, "{} is ending, and has yet to leave card {}", leaving->title(),
              leaving->card);
}

Result<> check_free_for_mps(const device::Board& board, std::span<const Use> uses) {
  for (const device::BoardProcess& process : board.processes) {
    if (!process.computes || process.is_mps_client) continue;
    for (const Use& use : uses) {
      if (use.kind == Use::Kind::kMpsServer || use.kind == Use::Kind::kUnknown) continue;
      if (!std::ranges::contains(use.pids, process.pid)) continue;
      return fail(Code::kUnavailable, "MPS needs card {} to itself, and {} uses it",
                  board.card.uuid, use.title());
    }
  }
  return {};
}

Result<> check_one_user(const LocalPod& pod, const LocalContainer& container, const Pods& pods) {
  for (const auto& [other, theirs, grant] : tenancies_of(pods)) {
    if (other->uid == pod.uid || grant->uuid != container.grants.front().uuid) continue;
    if (theirs->ids.empty() || !theirs->user || !container.user) continue;
    if (theirs->user == container.user) continue;
    return fail(Code::kUnavailable,
                "this driver's MPS serves one user at a time, and user {} has card {}; run as that "
                "user rather than {}, or upgrade the driver",
                *theirs->user, grant->uuid, *container.user);
  }
  return {};
}

std::vector<uint32_t> doomed_clients(std::span<const Use> uses, Duration wall) {
  std::vector<uint32_t> pids;
  for (const Use& use : uses) {
    if (use.pod == nullptr || !use.pod->deadline || wall < *use.pod->deadline - kBeforeKill)
      continue;
    pids.insert(pids.end(), use.mps_clients.begin(), use.mps_clients.end());
  }
  return pids;
}

}  // namespace rateio::kube::agent
