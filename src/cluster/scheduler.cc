#include "cluster/scheduler.h"

#include <algorithm>

#include "base/check.h"
#include "base/text.h"

namespace rateio::cluster {
namespace {

Result<> check_pod(const Pod& pod, const Ledger& ledger) {
  RATEIO_TRY(check(pod.ask));
  if (ledger.size() == kMostPods) {
    return fail(Code::kOverloaded, "is beyond the limit of {} pods", kMostPods);
  }
  if (index_of(pod.tenant) >= ledger.tenants().size()) {
    return fail(Code::kInvalid, "is of no known tenant");
  }
  if (!ledger.tenants().is_leaf(pod.tenant)) {
    return fail(Code::kInvalid, "is of tenant {}, which has tenants under it; name one of those",
                quote(ledger.tenants().spec(pod.tenant).name));
  }
  if (pod.gang_size == 0 || pod.gang_size > kLargestGang) {
    return fail(Code::kInvalid, "has a gang size of {}, which must be from 1 to {}", pod.gang_size,
                kLargestGang);
  }
  if (pod.run_limit && (*pod.run_limit < Duration::zero() || *pod.run_limit > kLongestDuration)) {
    return fail(Code::kInvalid, "has a run limit that is not from zero to a year");
  }
  if (pod.gang_size > 1 && pod.gang.empty()) {
    return fail(Code::kInvalid, "has a gang size, but names no gang");
  }
  return {};
}

}  // namespace

Scheduler::Scheduler(Fleet fleet, Tenants tenants, Rules rules, std::unique_ptr<Packer> packer)
    : ledger_(std::move(fleet), std::make_shared<const Tenants>(std::move(tenants))),
      rules_(std::move(rules)),
      packer_(std::move(packer)) {}

Result<Entry*> Scheduler::enter(Pod pod, Time since) {
  const std::string name = pod.name;
  Result<Entry*> entry = check_pod(pod, ledger_).and_then([&] {
    Shape shape = shape_of(pod.ask, pod.rank, rules_.isolation, ledger_.plan());
    return ledger_.add(std::move(pod), std::move(shape), since);
  });
  if (!entry) return fail(entry.error().code, "pod {} {}", quote(name), entry.error().message);
  packer_->arrived(ledger_.plan(), (*entry)->pod.ask, (*entry)->pod.rank, (*entry)->shape);
  return entry;
}

Result<> Scheduler::submit(Pod pod, Time since) {
  requeue(*RATEIO_TRY(enter(std::move(pod), since))->job);
  return {};
}

Result<> Scheduler::adopt(Pod pod, const Placement& placement, Time started) {
  if (!ledger_.held().can_record(placement)) {
    return fail(Code::kInvalid, "pod {} is on a place that is taken or does not exist",
                quote(pod.name));
  }
  Entry& entry = *RATEIO_TRY(enter(std::move(pod), started));
  entry.placement = placement;
  run_unplanned(entry, started);
  return {};
}

void Scheduler::leave(PodId id) {
  Entry* entry = ledger_.find(id);
  if (!entry || entry->state != State::kRunning) return;
  set_back_.erase(entry->pod.tenant);
  unqueue(*entry->job);
  break_promise(*entry->job);
  ledger_.move(*entry, State::kLeaving);
}

void Scheduler::set_foreign(NodeId node, const Foreign& foreign) {
  ledger_.set_foreign(node, foreign);
  const auto is_displaced = [&](const Entry* entry) {
    if (entry->placement.node != node) return false;
    Trial trial(ledger_);
    trial.give(entry->pod.tenant, entry->placement);
    return !ledger_.plan().admits(entry->placement);
  };
  break_promises(is_displaced);
}

void Scheduler::spare(PodId id, Time now) {
  Entry* entry = ledger_.find(id);
  if (!entry || entry->state != State::kLeaving) return;
  // Its gang may have been made anew, with no room left for it.
  const Job* gang = ledger_.gang_of(entry->pod);
  if (gang && !check_member(entry->pod, *gang)) {
    entry->pod.gang.clear();
    entry->pod.gang_size = 1;
  }
  run_unplanned(*entry, now);
}

void Scheduler::run_unplanned(Entry& entry, Time started) {
  const Placement& placement = entry.placement;
  const auto in_the_way = [&](const Entry* other) {
    const Placement& theirs = other->placement;
    if (theirs.node == placement.node && !ledger_.plan().admits(placement)) return true;
    Trial trial(ledger_);
    trial.charge(entry.pod.tenant, ledger_.model_of(placement), placement.charge());
    trial.charge(other->pod.tenant, ledger_.model_of(theirs), -theirs.charge());
    return ledger_.planned_use()
        .limit_against(other->pod.tenant, ledger_.model_of(theirs), theirs.charge())
        .has_value();
  };
  break_promises(in_the_way);
  entry.started = started;
  ledger_.move(entry, State::kRunning);
  requeue(*entry.job);
  if (rules_.min_run) ripening_.insert(started + *rules_.min_run);
  packer_->placed(ledger_.plan());
}

void Scheduler::end(PodId id) {
  Entry* entry = ledger_.find(id);
  if (!entry) return;
  Job* job = entry->job;
  const bool had_place = entry->state != State::kWaiting;
  const bool job_stays = job && job->members.size() > 1;
  if (entry->state == State::kRunning) set_back_.erase(entry->pod.tenant);
  if (job) {
    unqueue(*job);
    break_promise(*job);
  }
  ledger_.erase(*entry);
  if (job_stays) requeue(*job);
  if (had_place) packer_->ended(ledger_.plan());
}

void Scheduler::unqueue(Job& job) {
  queue_.remove(job);
  holds_.drop(job);
}

void Scheduler::requeue(Job& job) {
  if (job.members.size() == job.first().gang_size && !promised_.contains(job.id) &&
      std::ranges::contains(job.members, State::kWaiting, &Entry::state)) {
    queue_.add(job);
  }
}

void Scheduler::break_promise(Job& job) {
  if (promised_.erase(job.id) == 0) return;
  for (Entry* entry : job.in(State::kPromised)) ledger_.move(*entry, State::kWaiting);
}

// The latest promises are the first to be broken.
void Scheduler::break_promises(const std::function<bool(const Entry*)>& is_void) {
  for (const auto promised = promised_; const auto& [id, job] : std::views::reverse(promised)) {
    if (std::ranges::any_of(job->in(State::kPromised), is_void)) {
      break_promise(*job);
      requeue(*job);
    }
  }
}

std::vector<Action> Scheduler::decide(Time now) {
  now_ = now;
  ripening_.erase(ripening_.begin(), ripening_.upper_bound(now));
  std::vector<Action> actions;
  for (const auto promised = promised_; const auto& [id, job] : promised) start(*job, actions);
  // A change may help a job that has had its turn: a hold goes, or a tenant begins to borrow.
  for (Outcome most = Outcome::kChanged; most != Outcome::kWaits && !queue_.empty();) {
    holds_.review(ledger_);
    most = Outcome::kWaits;
    using enum Standing;
    for (const Standing standing : {kOwnGuarantee, kParentsGuarantee, kBorrowing}) {
      if (most != Outcome::kEvicted) most = std::max(most, walk(standing, actions));
    }
  }
  victims_.reset();
  return actions;
}

// It stops at an eviction, for what that frees beyond the need goes to the first in the queue.
Scheduler::Outcome Scheduler::walk(Standing standing, std::vector<Action>& actions) {
  Outcome most = Outcome::kWaits;
  Round round(queue_, ledger_.planned_use());
  while (Job* job = round.next()) {
    most = std::max(most, try_job(*job, standing, actions));
    if (most == Outcome::kEvicted) break;
  }
  return most;
}

Scheduler::Outcome Scheduler::try_job(Job& job, Standing standing, std::vector<Action>& actions) {
  Attempt attempt{&job, job.in(State::kWaiting)};
  attempt.under = guarantor(ledger_, attempt.pods);
  // A job whose guarantee is of no help to it may still borrow other cards.
  if (standing == Standing::kBorrowing) attempt.fall_back();
  if (attempt.standing() != standing) return Outcome::kWaits;
  attempt.barred = holds_.against(attempt, ledger_.tenants(), now_);

  if (const auto placements = find_room(attempt); !placements.empty()) {
    promise(job, attempt.pods, placements);
    start(job, actions);
    return Outcome::kChanged;
  }
  if (const std::optional<Preemption> found = preempt(attempt)) {
    for (const Victim& victim : found->victims) {
      if (victim.cause != Cause::kPriority) set_back_.insert(victim.job->first().tenant);
      // The job may go with its last pod.
      const std::vector<Entry*> leaving = victim.job->in(State::kRunning);
      unqueue(*leaving.front()->job);
      for (Entry* entry : leaving) {
        ledger_.move(*entry, State::kLeaving);
        actions.emplace_back(Evict{entry->pod.id, job.first().id, victim.cause});
      }
    }
    victims_.reset();
    promise(job, attempt.pods, found->placements);
    start(job, actions);
    return Outcome::kEvicted;
  }
  const bool is_due = rules_.patience && (attempt.under || now_ - job.since >= *rules_.patience);
  const bool freed =
      is_due && holds_.keep_for(ledger_, *packer_, attempt, now_, *rules_.patience, rules_.min_run);
  return freed ? Outcome::kChanged : Outcome::kWaits;
}

std::vector<Placement> Scheduler::find_room(const Attempt& attempt) {
  std::vector<Placement> found = place_job(ledger_, *packer_, attempt);
  if (found.empty() || holds_.all().empty()) return found;
  Attempt elsewhere = attempt;
  elsewhere.barred.nodes = holds_.kept_for_others(*attempt.job);
  const auto is_kept = [&](const Placement& placement) {
    return std::ranges::binary_search(elsewhere.barred.nodes, placement.node);
  };
  if (std::ranges::none_of(found, is_kept)) return found;
  const std::vector<Placement> other = place_job(ledger_, *packer_, elsewhere);
  return other.empty() ? found : other;
}

std::optional<Preemption> Scheduler::preempt(const Attempt& attempt) {
  if (!rules_.min_run) return std::nullopt;
  if (!victims_) victims_.emplace(ledger_, now_, *rules_.min_run);
  std::optional<Preemption> found =
      find_preemption(ledger_, *packer_, attempt, victims_->of(attempt));
  // Tenants that each did this again and again would evict each other in turn for ever.
  if (found && set_back_.contains(attempt.tenant()) &&
      trades_away_guarantee(ledger_, attempt, *found)) {
    return std::nullopt;
  }
  return found;
}

void Scheduler::promise(Job& job, std::span<Entry* const> pods,
                        std::span<const Placement> placements) {
  unqueue(job);
  if (victims_) victims_->placed();
  promised_[job.id] = &job;
  for (size_t i = 0; i < pods.size(); ++i) {
    pods[i]->placement = placements[i];
    ledger_.move(*pods[i], State::kPromised);
    packer_->placed(ledger_.plan());
  }
}

void Scheduler::start(Job& job, std::vector<Action>& actions) {
  const std::vector<Entry*> pods = job.in(State::kPromised);
  if (!ledger_.can_start(pods)) return;
  promised_.erase(job.id);
  for (Entry* entry : pods) {
    entry->started = now_;
    ledger_.move(*entry, State::kRunning);
    actions.emplace_back(Start{entry->pod.id, entry->placement});
  }
  if (rules_.min_run) ripening_.insert(now_ + *rules_.min_run);
}

Time Scheduler::next_decision() const {
  if (queue_.empty()) return kNever;
  const auto ripe = ripening_.upper_bound(now_);
  Time next = ripe == ripening_.end() ? kNever : *ripe;
  if (!rules_.patience) return next;
  if (const auto since = queue_.next_since(now_ - *rules_.patience)) {
    next = std::min(next, *since + *rules_.patience);
  }
  for (const auto& [tenant, hold] : holds_.all()) {
    if (hold.until > now_) next = std::min(next, hold.until);
  }
  return next;
}

Reason Scheduler::why(PodId id, Time now) {
  const Entry* entry = ledger_.find(id);
  RATEIO_CHECK(entry != nullptr);
  return explain(ledger_, *packer_, holds_, rules_.isolation, rules_.min_run, *entry, now);
}

std::optional<Defragmentation> Scheduler::defragment(Goal goal, Time now) {
  return plan_defragmentation(ledger_, *packer_, goal, now,
                              now - rules_.min_run.value_or(Duration::zero()));
}

}  // namespace rateio::cluster
