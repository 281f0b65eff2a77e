#include "cluster/ledger.h"

#include <algorithm>
#include <ranges>

#include "base/check.h"
#include "base/text.h"

namespace rateio::cluster {
namespace {

bool is_planned(State state) { return state == State::kPromised || state == State::kRunning; }
bool is_held(State state) { return state == State::kRunning || state == State::kLeaving; }

Runner runner_of(const Entry& entry) {
  const Placement& placement = entry.placement;
  const int64_t room =
      std::max<int64_t>(placement.cut.charge.millionths / 1000, placement.cut.compute_milli);
  Runner runner{.job = entry.job,
                .pod = entry.pod.id,
                .precedence = precedence_of(entry.pod),
                .started = entry.started,
                .charge = static_cast<float>(placement.charge().cards()),
                .tenant = entry.pod.tenant,
                .cpu_milli = placement.cpu_milli,
                .host_mib = placement.host_mib,
                .room = static_cast<uint16_t>(room + 2),
                .is_in_gang = entry.pod.gang_size > 1};
  for (const Seat seat : placement.seats) runner.cards |= only_card(seat.card);
  return runner;
}

}  // namespace

Result<> check_member(const Pod& pod, const Job& gang) {
  const Pod& first = gang.first();
  if (precedence_of(pod) != precedence_of(first) || pod.gang_size != first.gang_size) {
    return fail(Code::kInvalid, "differs from {} of gang {} in its class, priority or gang size",
                quote(first.name), quote(pod.gang));
  }
  if (gang.members.size() == pod.gang_size) {
    return fail(Code::kInvalid, "is one too many for gang {}, whose size is {}", quote(pod.gang),
                pod.gang_size);
  }
  return {};
}

std::vector<Entry*> Job::in(State state) const {
  std::vector<Entry*> found = members;
  std::erase_if(found, [&](const Entry* entry) { return entry->state != state; });
  if (found.size() < 2) return found;
  std::ranges::stable_sort(found, std::greater(), [](const Entry* entry) {
    return std::pair(entry->shape.least_charge(), entry->shape.cpu_milli);
  });
  return found;
}

Ledger::Ledger(Fleet fleet, const std::shared_ptr<const Tenants>& tenants)
    : plan_{std::move(fleet), Usage(tenants)},
      held_(plan_),
      online_(tenants),
      residents_(plan().nodes().size()),
      runners_(plan().nodes().size()),
      unsettled_(plan().nodes().size()),
      running_(tenants->size()),
      seniority_(tenants->size()) {}

uint16_t Ledger::model_of(const Placement& placement) const {
  return placement.seats.empty() ? 0 : plan().kinds()[placement.kind].model;
}

Entry* Ledger::find(PodId id) {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

const Entry* Ledger::find(PodId id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

size_t Ledger::leaving_before(const Job& job) const {
  std::set<NodeId> nodes;
  for (const Entry* entry : job.in(State::kPromised)) nodes.insert(entry->placement.node);
  const size_t there =
      std::ranges::count_if(leaving_, [&](const auto& pod) { return nodes.contains(pod.second); });
  return there > 0 ? there : leaving_.size();
}

const Ledger::Seniority& Ledger::seniority_of(TenantId tenant) {
  Seniority& seniority = seniority_[index_of(tenant)];
  if (seniority.exposed) return seniority;
  seniority.exposed.emplace();
  seniority.first_exposed = kNever;
  if (online_.borrowed(tenant) == Amount()) return seniority;
  Usage covered = online_.emptied();
  std::set<uint64_t> gangs;
  for (const auto& [age, own] : seniority.online) {
    const std::vector<Entry*>& members = own->job->members;
    if (members.size() > 1 && !gangs.insert(own->job->id).second) continue;
    auto pods = members |
                std::views::filter([](const Entry* pod) { return pod->state == State::kRunning; });
    bool fits = true;
    for (const Entry* pod : pods) {
      const uint16_t model = model_of(pod->placement);
      fits = fits && covered.covers(tenant, model, pod->placement.charge());
      covered.add(tenant, model, pod->placement.charge());
    }
    if (fits) continue;
    for (const Entry* pod : pods) {
      covered.add(tenant, model_of(pod->placement), -pod->placement.charge());
      seniority.exposed->insert(pod->pod.id);
      seniority.first_exposed = std::min(seniority.first_exposed, pod->started);
    }
  }
  return seniority;
}

bool Ledger::is_protected(const Entry& entry) {
  return entry.pod.rank == Class::kOnline &&
         (entry.placement.seats.empty() ||
          !seniority_of(entry.pod.tenant).exposed->contains(entry.pod.id));
}

Time Ledger::protected_until(TenantId tenant) { return seniority_of(tenant).first_exposed; }

Job* Ledger::gang_of(const Pod& pod) {
  const auto found = pod.gang.empty() ? gangs_.end() : gangs_.find({pod.tenant, pod.gang});
  return found == gangs_.end() ? nullptr : found->second;
}

Result<Entry*> Ledger::add(Pod pod, Shape shape, Time since) {
  if (entries_.contains(pod.id)) return fail(Code::kInvalid, "has the id of another pod");
  if (const Job* gang = gang_of(pod)) RATEIO_TRY(check_member(pod, *gang));
  const PodId id = pod.id;
  Entry& entry = entries_.emplace(id, Entry{std::move(pod), std::move(shape)}).first->second;
  join(entry, since);
  return &entry;
}

void Ledger::join(Entry& entry, Time since) {
  Job* job = gang_of(entry.pod);
  if (!job) {
    job = &jobs_.emplace(next_job_, Job{next_job_, since}).first->second;
    ++next_job_;
    if (!entry.pod.gang.empty()) gangs_[{entry.pod.tenant, entry.pod.gang}] = job;
  }
  job->since = std::min(job->since, since);
  job->members.push_back(&entry);
  entry.job = job;
}

void Ledger::part(Entry& entry) {
  Job* job = std::exchange(entry.job, nullptr);
  if (!job) return;
  std::erase(job->members, &entry);
  if (!job->members.empty()) return;
  if (!entry.pod.gang.empty()) gangs_.erase({entry.pod.tenant, entry.pod.gang});
  jobs_.erase(jobs_.find(job->id));
}

void Ledger::erase(Entry& entry) {
  move(entry, State::kWaiting);
  part(entry);
  entries_.erase(entries_.find(entry.pod.id));
}

void Ledger::enter(Book& book, TenantId tenant, const Placement& placement, bool takes) const {
  if (takes) {
    book.fleet.take(placement);
  } else {
    book.fleet.give(placement);
  }
  book.usage.add(tenant, model_of(placement), takes ? placement.charge() : -placement.charge());
}

void Ledger::note(Entry& entry, bool enters) {
  if (entry.state == State::kWaiting) return;
  const Pod& pod = entry.pod;
  const Placement& placement = entry.placement;
  const size_t node = index_of(placement.node);
  const bool online = pod.rank == Class::kOnline;
  if (is_held(entry.state)) enter(held_, pod.tenant, placement, enters);
  if (is_planned(entry.state)) {
    enter(plan_, pod.tenant, placement, enters);
    const Amount charge = online ? placement.charge() : Amount();
    online_.add(pod.tenant, model_of(placement), enters ? charge : -charge);
    std::erase(residents_[node], &entry);
    if (enters) residents_[node].push_back(&entry);
  }
  if (entry.state != State::kRunning) {
    unsettled_[node] += enters ? 1 : -1;
    all_unsettled_ += enters ? 1 : -1;
    leaving_.erase(pod.id);
    if (enters && entry.state == State::kLeaving) leaving_[pod.id] = placement.node;
    return;
  }
  std::erase_if(runners_[node], [&](const Runner& runner) { return runner.pod == pod.id; });
  if (enters) runners_[node].push_back(runner_of(entry));
  auto& running = running_[index_of(pod.tenant)];
  size_t& count = running[precedence_of(pod)];
  count = enters ? count + 1 : count - 1;
  if (count == 0) running.erase(precedence_of(pod));
  if (!online || placement.seats.empty()) return;
  Seniority& seniority = seniority_[index_of(pod.tenant)];
  seniority.exposed.reset();
  seniority.online.erase({entry.started, pod.id});
  if (enters) seniority.online[{entry.started, pod.id}] = &entry;
}

void Ledger::move(Entry& entry, State state) {
  note(entry, false);
  entry.state = state;
  if (state == State::kRunning && !entry.job) join(entry, entry.started);
  note(entry, true);
  if (state == State::kLeaving) part(entry);
}

bool Ledger::can_start(std::span<Entry* const> entries) {
  size_t taken = 0;
  for (; taken < entries.size(); ++taken) {
    const TenantId tenant = entries[taken]->pod.tenant;
    const Placement& placement = entries[taken]->placement;
    if (!held().admits(placement) ||
        held_use().limit_against(tenant, model_of(placement), placement.charge())) {
      break;
    }
    enter(held_, tenant, placement, true);
  }
  for (const Entry* entry : entries.first(taken)) {
    enter(held_, entry->pod.tenant, entry->placement, false);
  }
  return taken == entries.size();
}

void Trial::apply(TenantId tenant, const Placement& placement, bool takes) {
  ledger_.enter(ledger_.plan_, tenant, placement, takes);
  steps_.push_back({.tenant = tenant, .placement = placement, .took = takes});
}

void Trial::charge(TenantId tenant, uint16_t model, Amount amount) {
  ledger_.plan_.usage.add(tenant, model, amount);
  steps_.push_back({tenant, model, amount});
}

void Trial::undo_to(size_t mark) {
  for (; steps_.size() > mark; steps_.pop_back()) {
    const Step& step = steps_.back();
    if (step.placement) {
      ledger_.enter(ledger_.plan_, step.tenant, *step.placement, !step.took);
    } else {
      ledger_.plan_.usage.add(step.tenant, step.model, -step.amount);
    }
  }
}

}  // namespace rateio::cluster
