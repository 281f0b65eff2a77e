#include "kube/agent/cutter.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"

namespace rateio::kube::agent {
namespace {

// To remove, to cut, to undo a cut that failed half-way, and to read the result.
constexpr int kRounds = 4;

Instance with_problem(Instance instance, std::string problem) {
  instance.problem = std::move(problem);
  return instance;
}

}  // namespace

struct Cutter::Pass {
  const std::string& refusal;
  Time now;
  std::vector<Tenancy> tenancies;
  // Less those that have failed.
  std::vector<Instance> wanted;
  // Fetched before the first removal, since a pod that the watch has yet to show may have the
  // instance.
  std::optional<Result<Pods>> fresh;
  std::map<std::string, std::set<uint32_t>> stuck;
  bool may_act = true;
  bool has_acted = false;
  Outcome outcome;
};

Cutter::Outcome Cutter::reconcile(std::vector<Instance> wanted, const Pods& pods,
                                  const std::string& refusal, Time now) {
  for (Instance& one : wanted) one.uuid = one.problem = "";
  const auto is_dropped = [&](const auto& entry) {
    return !std::ranges::contains(wanted, entry.first);
  };
  std::erase_if(blocked_since_, is_dropped);
  std::erase_if(failures_, [&](const auto& entry) {
    return is_dropped(entry) || now - entry.second.second >= kPatience;
  });
  Pass pass{refusal, now, tenancies_of(pods), wanted};
  for (int round = 1;; ++round) {
    std::erase_if(pass.wanted, [&](const Instance& one) { return failures_.contains(one); });
    pass.outcome = {};
    pass.may_act = round < kRounds;
    pass.has_acted = false;
    for (const device::Board& board : survey_.boards()) plan_card(board, pass);
    if (!pass.has_acted) break;
    survey_.refresh();
  }
  for (const Instance& one : wanted) {
    if (const auto failure = failures_.find(one); failure != failures_.end()) {
      pass.outcome.refused.push_back(with_problem(one, failure->second.first));
    } else if (!std::ranges::contains(record_.cards, one.card, &CardReport::uuid)) {
      pass.outcome.refused.push_back(with_problem(one, "the node has no such card"));
    } else if (const device::Board* board = survey_.find(one.card);
               board == nullptr || board->reading.lost || !board->knows_instances) {
      pass.outcome.refused.push_back(with_problem(one, "the card cannot be read"));
    }
  }
  std::ranges::sort(pass.outcome.ready);
  return std::move(pass.outcome);
}

void Cutter::plan_card(const device::Board& board, Pass& pass) {
  // An instance that merely was not listed must not lose its claim.
  if (board.reading.lost || !board.knows_instances) return;
  const std::string& uuid = board.card.uuid;
  const Recut plan =
      plan_recut(board, {record_.claims, pass.wanted, pass.tenancies, pass.stuck[uuid]});
  std::erase_if(record_.claims, [&](const Instance& claim) { return claim.card == uuid; });
  record_.claims.insert(record_.claims.end(), plan.claims.begin(), plan.claims.end());
  Outcome& outcome = pass.outcome;
  outcome.ready.insert(outcome.ready.end(), plan.ready.begin(), plan.ready.end());
  outcome.foreign_slices[uuid] = plan.foreign_slices;
  for (const auto& [wanted, problem, may_pass] : plan.refusals) {
    const Time since = blocked_since_.try_emplace(wanted, pass.now).first->second;
    if (may_pass && pass.now - since < kPatience) continue;
    outcome.refused.push_back(with_problem(wanted, problem));
  }
  if (!pass.may_act) return;
  if (!plan.to_remove.empty()) remove(board, plan, pass);
  for (const auto& [id, wanted] : plan.to_complete) {
    note_failure(wanted, survey_.nvml()->complete(board, id), pass.now);
    pass.has_acted = true;
  }
  for (const Instance& wanted : plan.to_cut) {
    if (!pass.refusal.empty()) {
      outcome.refused.push_back(with_problem(wanted, pass.refusal));
      continue;
    }
    note_failure(wanted, cut(board, wanted), pass.now);
    pass.has_acted = true;
  }
}

void Cutter::remove(const device::Board& board, const Recut& plan, Pass& pass) {
  if (!pass.fresh) {
    pass.fresh = fetch_();
    if (!*pass.fresh) return;
    for (const Tenancy& one : tenancies_of(**pass.fresh)) pass.tenancies.push_back(one);
  }
  if (!*pass.fresh) return;
  pass.has_acted = true;
  const Recut sure = plan_recut(board, {record_.claims, pass.wanted, pass.tenancies});
  for (const uint32_t id : plan.to_remove) {
    if (!std::ranges::contains(sure.to_remove, id)) continue;
    if (const Result<> removed = survey_.nvml()->remove(board, id); !removed) {
      log::warning("GPU instance {} of card {} stays: {}", id, board.card.uuid,
                   removed.error().message);
      pass.stuck[board.card.uuid].insert(id);
      continue;
    }
    log::info("removed GPU instance {} of card {}", id, board.card.uuid);
  }
}

Result<> Cutter::cut(const device::Board& board, const Instance& wanted) {
  record_.claims.push_back(wanted);
  const Result<uint32_t> id = record_.save().and_then([&] {
    return survey_.nvml()->cut(board, *find_profile(board, wanted.profile), wanted.start);
  });
  if (!id) {
    // Another's instance may have taken the very place.
    record_.claims.pop_back();
    return std::unexpected(id.error());
  }
  RATEIO_TRY(survey_.nvml()->complete(board, *id));
  log::info("cut {} at slice {} of card {}, as GPU instance {}, for pod {}", wanted.profile,
            wanted.start, wanted.card, *id, quote(wanted.pod));
  return {};
}

void Cutter::note_failure(const Instance& wanted, const Result<>& result, Time now) {
  if (result) return;
  log::warning("cannot cut {} at slice {} of card {}: {}", quote(wanted.profile), wanted.start,
               wanted.card, result.error().message);
  failures_[wanted] = {result.error().message, now};
}

}  // namespace rateio::kube::agent
