// Residency's rules for who is evicted.
#include <algorithm>
#include <ranges>

#include "pool/residency.h"

namespace rateio::pool {
namespace {

// A busy model stays for this many times as long as it takes to load, so that swapping leaves most
// of the time for work.
constexpr int kStayPerLoad = 2;

// How long a model that has just run is still busy, if another is waiting: in loads if it is in
// steady use, and otherwise a quarter of a load, at most this.
constexpr int kGraceOfSteadyUse = 3;
constexpr Duration kLongestFirstGrace = std::chrono::milliseconds(100);

// Loading a model that has an SLO costs a miss as well as the time.
constexpr double kWeightOfAnSlo = 4;

// Victims that are not ready are waited for if they would cost this many times less.
constexpr double kWorthWaitingFactor = 3;

constexpr double kLeastReloadSeconds = 1e-3;

// Evicting for more loads than can begin would only empty the device.
constexpr uint32_t kMostEvictingAtOnce = 2;

}  // namespace

struct Residency::Candidate {
  // From the least harmful to take.
  enum class Tier { kIdle, kWanted, kRunning, kNotYet };

  DeviceId device{};
  WeightsId weights{};
  Tier tier = Tier::kIdle;
  Victim victim;
  // It is asked for every few seconds, by the newcomer's class.
  bool is_in_demand = false;
  // It is not in the middle of a long load or a long run.
  bool is_worth_awaiting = true;
};

double Residency::loss_without(WeightsId weights) const {
  const Weights& each = weights_[index_of(weights)];
  return each.popularity.rate(now_) * std::max(kLeastReloadSeconds, to_seconds(each.reload_time)) *
         (each.has_slo ? kWeightOfAnSlo : 1);
}

// The highest class that it is running, or that is waiting for it.
std::optional<Class> Residency::busy_with(const Holding& holding) const {
  for (const Class each : kClasses) {
    const auto waits = [&](ModelId model) {
      const auto found = queued_.find(model);
      return found != queued_.end() && found->second == each;
    };
    if (holding.runs[index_of(each)] > 0 || std::ranges::any_of(holding.models, waits)) return each;
  }
  return std::nullopt;
}

// The highest class that has asked for them of late.
Class Residency::asked_by(const Weights& weights) const {
  const Time since = now_ - std::max(settings_.max_wait, weights.reload_time);
  const auto* found = std::ranges::find_if(
      kClasses, [&](Class each) { return weights.asked_at[index_of(each)] > since; });
  return found == kClasses.end() ? kClasses.back() : *found;
}

std::optional<Residency::Candidate> Residency::as_candidate(const Goal& goal, DeviceId device,
                                                            WeightsId weights) const {
  const Holding& holding = at(device).holdings.at(weights);
  if (holding.entry.is_pinned || holding.entry.is_hung || holding.entry.is_leaving ||
      holding.state > Holding::State::kResident || at(device).round.awaited.contains(weights)) {
    return std::nullopt;
  }
  const bool is_running = holding.runs != ByClass<uint32_t>{};
  Candidate candidate{
      .device = device,
      .weights = weights,
      .tier = Candidate::Tier::kNotYet,
      .victim = {holding.entry.weights, loss_without(weights)},
      .is_worth_awaiting = !(holding.loading || is_running) || !is_overdue(holding.last_used)};
  if (holding.loading) return candidate;

  const Weights& own = weights_[index_of(weights)];
  const bool is_steady = own.popularity.is_hot(now_, std::max(settings_.max_wait, own.reload_time));
  if (is_steady && asked_by(own) < goal.work_class) return std::nullopt;
  candidate.is_in_demand = is_steady && asked_by(own) == goal.work_class;
  const std::optional<Class> busy = busy_with(holding);
  // Having run while the newcomer waited, it has clients of its own, whose requests its last load
  // spaced out. They get time to come back. One client that alternates is never kept waiting.
  const Duration grace = is_steady ? kGraceOfSteadyUse * own.reload_time
                                   : std::min(own.reload_time / 4, kLongestFirstGrace);
  const bool is_hot =
      own.popularity.is_hot(now_, own.reload_time) ||
      (holding.has_run && holding.last_used > goal.since && now_ - holding.last_used < grace);
  if (!busy && !is_hot) {
    candidate.tier = Candidate::Tier::kIdle;
    return candidate;
  }
  const Class served =
      std::min(busy.value_or(kClasses.back()), is_hot ? asked_by(own) : kClasses.back());
  if (served < goal.work_class || goal.kind > Goal::Kind::kDemanded) return std::nullopt;
  const Duration stay = std::min(kStayPerLoad * own.reload_time, settings_.load_timeout / 2);
  // It gets the chance of a run for each load, or models could push each other out for ever.
  const bool has_had_its_turn = now_ - holding.resident_since >= stay &&
                                (holding.has_run || !busy || is_overdue(holding.resident_since));
  if (served > goal.work_class || (is_overdue(goal.since) && has_had_its_turn)) {
    candidate.tier = is_running ? Candidate::Tier::kRunning : Candidate::Tier::kWanted;
  }
  return candidate;
}

// On the device, or with `for_quota` wherever the goal's holder has them.
std::vector<Residency::Candidate> Residency::candidates(const Goal& goal, DeviceId device,
                                                        bool for_quota) const {
  std::vector<Candidate> found;
  for (const DeviceId where : device_ids()) {
    if (!for_quota && where != device) continue;
    for (const auto& [weights, holding] : at(where).holdings) {
      if (where == device && weights == weights_of(goal.model)) continue;
      if (for_quota && holding.entry.holder != goal.holder) continue;
      if (const auto candidate = as_candidate(goal, where, weights)) {
        found.push_back(*candidate);
        if (for_quota) found.back().victim.bytes = holding.entry.charged();
      }
    }
  }
  return found;
}

// Those that free `needed`. If some are kNotYet, they are to be waited for. Empty if none will do.
std::vector<Residency::Candidate> Residency::choose(std::span<const Candidate> candidates,
                                                    Bytes needed) {
  const auto among = [&](auto is_eligible) {
    std::vector<const Candidate*> eligible;
    std::vector<Victim> victims;
    for (const Candidate& candidate : candidates | std::views::filter(is_eligible)) {
      eligible.push_back(&candidate);
      victims.push_back(candidate.victim);
    }
    std::vector<Candidate> chosen;
    for (const size_t index : choose_victims(victims, needed)) chosen.push_back(*eligible[index]);
    return chosen;
  };
  const auto loss_of = [](std::span<const Candidate> chosen) {
    return std::ranges::fold_left(
        chosen, 0.0, [](double sum, const Candidate& each) { return sum + each.victim.loss; });
  };
  std::vector<Candidate> best = among(&Candidate::is_worth_awaiting);
  using enum Candidate::Tier;
  for (const Candidate::Tier tier : {kIdle, kWanted, kRunning}) {
    auto chosen = among([&](const Candidate& each) { return each.tier <= tier; });
    if (chosen.empty()) continue;
    // A model in steady use is not taken merely because those that matter less are not ready.
    if (best.empty() || std::ranges::none_of(chosen, &Candidate::is_in_demand) ||
        loss_of(chosen) <= kWorthWaitingFactor * loss_of(best)) {
      return chosen;
    }
  }
  return best.empty() ? among([](const Candidate&) { return true; }) : best;
}

bool Residency::are_ready(std::span<const Candidate> victims) {
  return !victims.empty() &&
         !std::ranges::contains(victims, Candidate::Tier::kNotYet, &Candidate::tier);
}

// Whether the goal's holder has `bytes` of its quota free, or will.
Residency::Room Residency::make_room_in_quota(const Goal& goal, DeviceId device, Bytes bytes) {
  if (!goal.holder) return Room::kThere;
  // What is being freed for an earlier want of the tenant's is left to that.
  if (quota_claims_.contains(*goal.holder)) return Room::kComing;
  if (bytes <= ledger_.room(*goal.holder)) return Room::kThere;
  is_short_of_room_ = true;
  const MemoryLedger::Totals& held = ledger_.of(*goal.holder);
  const Bytes needed =
      less_or_zero(held.weights + bytes, ledger_.limit(*goal.holder) + held.leaving);
  if (needed == Bytes{}) {
    quota_claims_[*goal.holder] = {goal.key(), is_overdue(goal.since) ? bytes : Bytes{}};
    return Room::kComing;
  }
  if (goal.kind > Goal::Kind::kDemanded) return Room::kNone;
  const std::vector<Candidate> victims = choose(candidates(goal, device, true), needed);
  plan_work_ += at(device).holdings.size() / 64;
  if (victims.empty() || (!are_ready(victims) && !is_overdue(goal.since))) return Room::kNone;
  quota_claims_[*goal.holder] = {goal.key()};
  if (!are_ready(victims)) return Room::kComing;
  for (const Candidate& victim : victims) {
    Holding& holding = at(victim.device).holdings.at(victim.weights);
    // What it only took over goes back to whoever had it, and stays.
    if (holding.is_taken_over &&
        (!holding.last_holder || holding.entry.charged() <= ledger_.room(*holding.last_holder))) {
      holding.is_taken_over = false;
      ledger_.change(victim.device, holding.entry,
                     [&](MemoryLedger::Entry& entry) { entry.holder = holding.last_holder; });
    } else {
      withdraw(victim.device, victim.weights, Withdrawn::Reason::kQuota);
    }
  }
  return Room::kComing;
}

// Whether the device has `bytes` free, or will. What earlier wants are waiting for is left to them.
Residency::Room Residency::make_room_on(DeviceId device, const Goal& goal, Bytes bytes) {
  Device::Round& round = at(device).round;
  const MemoryLedger::Totals& held = ledger_.of(device);
  const Bytes limit = ledger_.limit(device);
  const Bytes spoken_for = less_or_zero(round.spoken_for, held.leaving + held.passing);
  if (held.held() + spoken_for + bytes <= limit) return Room::kThere;
  is_short_of_room_ = true;
  if (round.evicting == kMostEvictingAtOnce) return Room::kComing;

  // Waiting for another load to end is cheaper than evicting for its peak, unless that drags on.
  const bool is_late = is_overdue(goal.since) && goal.kind <= Goal::Kind::kDemanded;
  const Bytes wanted = held.held() + round.spoken_for + bytes;
  const Bytes coming = limit + held.leaving + (is_late ? Bytes{} : held.passing);
  const Bytes needed = less_or_zero(wanted, coming);
  if (needed > Bytes{}) {
    // Wants come from the highest class down, so later ones have no more to choose from.
    Bytes& hopeless = round.hopeless[is_late ? 1 : 0];
    if (goal.kind == Goal::Kind::kPreloaded || needed >= hopeless) return Room::kNone;
    const std::vector<Candidate> victims = choose(candidates(goal, device, false), needed);
    plan_work_ += at(device).holdings.size() / 4;
    // Until it is overdue, it holds nobody up.
    if (victims.empty() || (!are_ready(victims) && !is_late)) {
      hopeless = needed;
      return Room::kNone;
    }
    for (const Candidate& victim : victims) {
      if (are_ready(victims)) {
        withdraw(device, victim.weights, Withdrawn::Reason::kEvicted);
      } else {
        round.awaited.insert(victim.weights);
        bytes = less_or_zero(bytes, victim.victim.bytes);
      }
    }
  }
  if (goal.kind > Goal::Kind::kDemanded) return Room::kComing;
  ++round.evicting;
  round.spoken_for = round.spoken_for + bytes;
  return Room::kComing;
}

// Keeps new runs from the memory that those under way will give back.
void Residency::claim(DeviceId device, const Goal& goal, Bytes bytes) {
  Device& place = at(device);
  if (place.round.claim || !is_overdue(goal.since) || goal.kind > Goal::Kind::kDemanded) return;
  Bytes soon_free = ledger_.room(device);
  for (const auto& [started, memory] : place.runs) {
    if (now_ - started < settings_.max_wait / 2) soon_free = soon_free + memory;
  }
  place.round.claim = {goal.key(), bytes, soon_free < bytes};
}

void Residency::make_room_to_run(const Want& want) {
  const auto [request, device, bytes, is_only_quota] = want.room.value_or(Want::Room{});
  const Goal goal{.model = want.model,
                  .holder = want.tenant,
                  .work_class = want.work_class,
                  .since = want.since};
  is_short_of_room_ = true;
  const Holding* own = holding_of(want.model, device);
  if (own == nullptr || own->entry.is_leaving) return;
  // Only weights are evicted for it: what other runs hold will come back by itself.
  const Bytes beyond_runs = less_or_zero(bytes, ledger_.of(device).working);
  if (make_room_in_quota(goal, device, bytes) != Room::kThere || is_only_quota ||
      make_room_on(device, goal, beyond_runs) != Room::kThere) {
    return;
  }
  at(device).round.spoken_for = at(device).round.spoken_for + beyond_runs;
  claim(device, goal, bytes);
}

void Residency::unload_idle(DeviceId device) {
  for (const auto& [weights, holding] : at(device).holdings) {
    if (holding.state != Holding::State::kResident || holding.entry.is_pinned) continue;
    Duration stay{};
    for (const ModelId model : holding.models) {
      if (!includes(settings(model).devices, device)) continue;
      stay = std::max(stay, settings(model).unload_after.value_or(kLongestDuration));
    }
    if (stay == kLongestDuration) continue;
    const Time until = (holding.loading || busy_with(holding) ? now_ : holding.last_used) + stay;
    if (until > now_) {
      plan_by(until);
    } else {
      withdraw(device, weights, Withdrawn::Reason::kIdle);
    }
  }
}

// Another process has taken memory, or a model has proved larger than its estimate.
void Residency::unload_excess(DeviceId device) {
  const auto is_over = [&](auto id) {
    return ledger_.of(id).weights > ledger_.limit(id) + ledger_.of(id).leaving;
  };
  const auto is_in_excess = [&](const MemoryLedger::Entry& entry) {
    return is_over(device) || (entry.holder && is_over(*entry.holder));
  };
  std::vector<std::tuple<bool, bool, double, WeightsId>> order;
  for (const auto& [weights, holding] : at(device).holdings) {
    if (holding.state != Holding::State::kResident || holding.entry.is_pinned || holding.loading ||
        !is_in_excess(holding.entry)) {
      continue;
    }
    const Bytes bytes = holding.entry.weights;
    order.emplace_back(could_stay(device, holding.entry), busy_with(holding).has_value(),
                       loss_without(weights) / std::max(1.0, static_cast<double>(bytes.count)),
                       weights);
  }
  std::ranges::sort(order);
  for (const WeightsId weights : order | std::views::elements<3>) {
    if (!is_in_excess(at(device).holdings.at(weights).entry)) continue;
    withdraw(device, weights,
             is_over(device) ? Withdrawn::Reason::kEvicted : Withdrawn::Reason::kQuota);
  }
}

}  // namespace rateio::pool
