// The pool's rules for who shares a run, and for how long it may take.
#include "pool/pool.h"

namespace rateio::pool {
namespace {

// How much one decision weighs, which keeps its cost flat under a long backlog.
constexpr size_t kLookAhead = 128;
constexpr size_t kMostTenantsWeighed = 64;
// In a crowd, mates are gathered only until they would fill this many runs.
constexpr size_t kRunsGathered = 3;
// A tight SLO asks nothing of a run while another device can keep it, for up to this many models.
constexpr size_t kMostModelsPassedOver = 16;

// Guests may use this part of the time that protected hosts have left.
constexpr double kPartLentToGuests = 0.6;

// From this load on, time spent on the steps at hand is more and more taken from those to come.
constexpr double kCrowdedFrom = 0.8;
constexpr double kChanceThatLoadLasts = 0.75;

bool goes_first(const Waiting* a, const Waiting* b) {
  return !a->rank.background && (b->rank.background || a->deadline < b->deadline);
}

}  // namespace

// Merging leaves each tenant's own order as it is.
void Mates::add_hosts(Steps steps) {
  auto place = hosts.begin() + 1;
  for (const Waiting* guest : steps) {
    place = std::find_if(place, hosts.end(),
                         [&](const Waiting* host) { return goes_first(guest, host); });
    place = hosts.insert(place, guest) + 1;
  }
}

// Calls `weigh` with waiting tenants in turn, until it returns false. Of those that have nothing
// for the model only the first matters, since it sets the bar in fill(), so the rest may be left
// out.
void Pool::weigh_in_turn(ModelId model, const Opening& opening,
                         const std::function<bool(double, TenantId)>& weigh) const {
  const Queue& waiting = queue(opening.work_class);
  const Shares& shares = waiting.shares(opening.device);
  const std::span<const TenantId> users = waiting.tenants_of(model);
  const auto is_spent = [&](TenantId id) { return quotas_[index_of(id)].spent_until() > now_; };
  const auto first_in_turn = shares.order() | std::views::take(kMostTenantsWeighed);
  if (users.size() > kMostTenantsWeighed || 2 * users.size() > shares.order().size()) {
    for (const auto& [turn, tenant] : first_in_turn) {
      if (!is_spent(tenant) && !weigh(turn, tenant)) return;
    }
    return;
  }
  std::vector<std::pair<double, TenantId>> order;
  order.reserve(users.size() + 1);
  for (const TenantId user : users) {
    if (shares.is_waiting(user) && !is_spent(user)) order.emplace_back(shares.turn(user), user);
  }
  for (const auto& [turn, tenant] : first_in_turn) {
    if (is_spent(tenant) || std::ranges::binary_search(users, tenant)) continue;
    order.emplace_back(turn, tenant);
    break;
  }
  std::ranges::sort(order);
  for (const auto& [turn, tenant] : order) {
    if (!weigh(turn, tenant)) return;
  }
}

Mates Pool::gather_mates(const Choice& choice, const Opening& opening, const Copy& copy) const {
  const Waiting& head = *choice.head;
  const Queue& waiting = queue(opening.work_class);
  Mates mates{.hosts_are_protected = choice.within_share, .count = 1};
  if (!head.step.batch_key || waiting.size() == 1) {
    mates.hosts = {&head};
    return mates;
  }
  const size_t most = std::max<size_t>(kLookAhead, copy.max_batch);
  mates.hosts = backlog(head).batch_mates(head.step, head.rank, most);
  std::vector<const Waiting*> all = mates.hosts;
  const auto lesser = std::ranges::find_if(
      mates.hosts, [&](const Waiting* mate) { return mate->rank.priority > head.rank.priority; });
  std::vector<const Waiting*> own_guests(lesser, mates.hosts.end());
  mates.hosts.erase(lesser, mates.hosts.end());
  mates.hosts_are_protected = mates.hosts_are_protected || !own_guests.empty();

  const auto weigh = [&](double turn, TenantId tenant) {
    if (mates.guests.size() >= kFewTenants && all.size() >= kRunsGathered * copy.max_batch) {
      return false;
    }
    std::vector<const Waiting*>& steps = mates.guests.emplace_back(tenant, turn).steps;
    if (tenant == head.tenant) {
      steps.swap(own_guests);
      return true;
    }
    if (std::max(apart_until_[index_of(tenant)], apart_until_[index_of(head.tenant)]) > now_)
      return true;
    const size_t room = all.size() < 2 * most ? most : 1;
    steps = waiting.backlog(tenant).batch_mates(head.step, {.at = Time::min()}, room);
    // After a reload, a tenant may have turns on a device for only some of its steps.
    if (!steps.empty() && devices_.copy_for(*steps.front(), opening.device) == nullptr)
      steps.clear();
    all.insert(all.end(), steps.begin(), steps.end());
    if (choice.within_share && !steps.empty() && is_within_share(*steps.front())) {
      mates.add_hosts(std::exchange(steps, {}));
    }
    return true;
  };
  mates.guests.reserve(kFewTenants);
  weigh_in_turn(head.step.model, opening, std::ref(weigh));

  mates.sizes = sizes_to_pad(all, copy);
  const auto is_unlike = [&](const Waiting* mate) { return !mates.sizes.has(mate->step); };
  std::erase_if(mates.hosts, is_unlike);
  for (Mates::Guests& guests : mates.guests) std::erase_if(guests.steps, is_unlike);
  std::erase_if(all, is_unlike);
  mates.count = all.size();
  for (const Waiting* mate : all) mates.rows += mate->step.rows;
  return mates;
}

BatchLimits Pool::limits_for(const Mates& mates, const Opening& opening, const Copy& copy) const {
  const Waiting& head = mates.head();
  const Duration alone = copy.typical(head.step);
  BatchLimits limits{.now = now_, .finish_by = lane_needed_by(mates, opening), .lanes = 0};
  uint64_t open = 0;
  for (const Copy& other : devices_.copies_for(head)) {
    const Duration there = other.typical(head.step);
    if (there > 2 * alone && alone > Duration::zero()) continue;
    limits.lanes += most_lanes_for(head, other);
    open += open_lanes_for(head, other);
    // A slow device helps a quick one with a backlog, but keeps no step longer than that would.
    if (there > Duration::zero() && 2 * there < alone) {
      limits.finish_by = std::min(limits.finish_by, now_ + (now_ - head.arrived));
    }
  }
  // A flow's later stages have to be batched too, so this one gets only its part of the time left.
  if (head.later > Duration::zero() && head.due() != kNever) {
    const double part = to_seconds(alone) / to_seconds(alone + head.later);
    limits.finish_by =
        std::min(limits.finish_by, now_ + scaled(head.due() + head.later - now_, part));
  }
  if (head.cost > Duration::zero() && limits.lanes > 0) {
    const Load load = load_on(head);
    const double asked = (load.higher + load.same) / load.lanes;
    const double pressure = std::clamp((asked - kCrowdedFrom) / (1 - kCrowdedFrom), 0.0, 1.0);
    limits.crowding = kChanceThatLoadLasts * pressure / to_seconds(head.cost);
  }
  // Free lanes split the work rather than watch one of them do it all.
  if (open == 0 || mates.count < queue(head.work_class).size()) open = 1;
  limits.max_rows = std::min<uint64_t>(copy.max_batch, (mates.rows + open - 1) / open);

  for (const Lane::Occupant& slow : opening.lane->occupants()) {
    if (!opening.overtakes || slow.work_class != Class::kOnline) continue;
    limits.finish_by =
        std::min({limits.finish_by, now_ + slow.outlook() / 2, can_be_paused_until(slow)});
  }
  if (opening.lane->kept_for() && devices_.is_card(opening.device)) {
    limits.finish_by = std::min(limits.finish_by, opening.lane->slice_ends());
  }
  // What piled up during a load goes in short runs, or the load would hold pinned models up after
  // all.
  if (head.work_class == Class::kOnline && residency_.ledger().of(opening.device).fixed > Bytes{} &&
      requests_.at(head.request).delays.loading > Duration::zero() &&
      devices_.count_open_lanes(opening.device, head.work_class) == 1) {
    limits.finish_by = std::min(limits.finish_by, now_ + 2 * alone);
  }
  // A core pauses a lower class only for the online one, and a card for none.
  for (const Class higher : std::span(kClasses).first(index_of(head.work_class))) {
    if (higher == Class::kOnline && !devices_.is_card(opening.device)) continue;
    if (const auto slack = devices_.tightest_slack(opening.device, higher)) {
      limits.finish_by = std::min(limits.finish_by, now_ + *slack);
    }
  }
  return limits;
}

// When the run must end, for the sake of the steps of its class that cannot join it.
Time Pool::lane_needed_by(const Mates& mates, const Opening& opening) const {
  const Waiting& head = mates.head();
  const DeviceId device = opening.device;
  if (devices_.count_open_lanes(device, head.work_class) > 1) return kNever;
  const Queue& waiting = queue(head.work_class);
  Time needed = kNever;
  // Several of a neighbour's steps may arrive meanwhile, and they were promised more.
  const bool has_neighbours = waiting.shares(device).part(head.tenant) < 0.999 ||
                              waiting.mixes_priorities(head.tenant, now_);
  size_t passed_over = 0;
  for (const auto& [slack, model] : devices_.by_slack(device, head.work_class)) {
    const Time by = now_ + (has_neighbours ? slack / 2 : slack);
    const Waiting newcomer{
        .tenant = head.tenant, .work_class = head.work_class, .step = {.model = model}};
    if (++passed_over <= kMostModelsPassedOver && is_free_elsewhere(newcomer, device, by)) continue;
    needed = by;
    break;
  }

  const Time unavoidable = now_ + devices_.copy(head.step.model, device)->typical(head.step);
  const auto lanes = static_cast<int64_t>(devices_.lanes(device).size());
  Duration ahead{};
  for (const Waiting* other : left_out_of(mates, device)) {
    const Time start_by =
        other->deadline - ahead / lanes - devices_.copy_for(*other, device)->promise(other->step);
    if (start_by >= unavoidable && start_by < needed &&
        !is_free_elsewhere(*other, device, start_by)) {
      needed = start_by;
    }
    // Its other devices take their part.
    ahead += other->cost * lanes / std::max<int64_t>(lanes, other->lanes);
  }

  const auto is_free_by_then = [&](const Lane& lane) {
    return &lane != opening.lane && now_ + lane.busy_for(head.work_class, now_) <= needed;
  };
  return std::ranges::any_of(devices_.lanes(device), is_free_by_then) ? kNever : needed;
}

// Whether a lane of another of the step's devices should be free by then.
bool Pool::is_free_elsewhere(const Waiting& waiting, DeviceId device, Time by) const {
  return std::ranges::any_of(devices_.copies_for(waiting), [&](const Copy& copy) {
    return copy.device != device &&
           now_ + devices_.busy_for(copy.device, waiting.work_class, now_) <= by;
  });
}

// The urgent steps that cannot join the run and that it should leave time for, by deadline.
std::vector<const Waiting*> Pool::left_out_of(const Mates& mates, DeviceId device) const {
  const Waiting& head = mates.head();
  const Queue& waiting = queue(head.work_class);
  std::vector<const Waiting*> others;
  if (mates.count == waiting.size()) return others;
  const auto gather = [&](const Backlog& own) {
    const auto urgent = std::ranges::subrange(own.line().begin(), own.first_background());
    for (const auto& [rank, other] : urgent | std::views::take(kLookAhead)) {
      const bool could_join = other.step.model == head.step.model &&
                              other.step.batch_key == head.step.batch_key &&
                              mates.sizes.has(other.step);
      if (!could_join && devices_.copy_for(other, device) != nullptr) others.push_back(&other);
    }
  };
  // When more is asked than can be done, a smaller batch saves one step and loses several. That is
  // worth it only for a tenant within its share, or for the urgent steps of a background head's.
  const bool has_room = !load_on(head).is_beyond_capacity();
  if (!has_room && head.rank.background) gather(backlog(head));
  for (const auto& [deadline, tenant] :
       has_room ? waiting.by_deadline() | std::views::take(kMostTenantsWeighed)
                : waiting.contenders() | std::views::take(kFewTenants)) {
    if (others.size() >= kLookAhead) break;
    if (!waiting.shares(device).is_waiting(tenant)) continue;
    const Backlog& own = waiting.backlog(tenant);
    if (has_room || (tenant != head.tenant && is_within_share(*own.earliest()))) gather(own);
  }
  std::ranges::stable_sort(others, {}, &Waiting::deadline);
  return others;
}

// Gives the room that the hosts leave to other tenants, in turn.
void Pool::fill(std::vector<const Waiting*>& batch, const Mates& mates, const Copy& copy,
                BatchLimits limits) const {
  if (mates.count == batch.size()) return;
  const Queue& waiting = queue(mates.head().work_class);
  const Shares& shares = waiting.shares(copy.device);
  const bool overloaded = load_on(mates.head()).is_beyond_capacity();
  const auto keep_deadlines = [&](Steps members, double part) {
    for (const Waiting* member : members) {
      if (member->due() == kNever) continue;
      limits.finish_by = std::min(limits.finish_by, now_ + scaled(member->due() - now_, part));
    }
  };
  keep_deadlines(batch, mates.hosts_are_protected ? kPartLentToGuests : 1);

  // The turn of the first tenant that this run leaves waiting, or as good as. No guest may pass it,
  // or one that fills everyone's runs would have more than its share.
  std::optional<double> bar;
  for (const Mates::Guests& guests : mates.guests) {
    if (!guests.steps.empty()) {
      const RunSize size = size_of(batch);
      BatchLimits own = limits;
      if (bar) {
        const Duration allowed = shares.time_until(guests.tenant, *bar);
        own.finish_by = std::min(own.finish_by, now_ + copy.promise(size) + allowed);
      }
      const BatchPlan plan = plan_fill(size, guests.steps, copy, own, overloaded);
      const Steps joiners = Steps(guests.steps).subspan(plan.skip, plan.take);
      batch.insert(batch.end(), joiners.begin(), joiners.end());
      keep_deadlines(joiners, 1);
    }
    if (bar) continue;
    size_t joined = 0;
    Duration cost{};
    for (const Waiting* member : batch) {
      if (member->tenant != guests.tenant) continue;
      ++joined;
      cost += member->cost;
    }
    if (joined < waiting.backlog(guests.tenant).size() ||
        shares.comes_straight_back(guests.tenant)) {
      bar = guests.turn + to_seconds(cost) / settings_.tenants[index_of(guests.tenant)].share;
    }
  }
}

}  // namespace rateio::pool
