// Residency's rules for who is evicted.
#include <algorithm>
#include <ranges>

#include "pool/residency.h"

namespace rateio::pool {
namespace {

// A busy model stays for this many times as long as it takes to load, so that swapping leaves most
// of the time for work.
constexpr int kStayPerLoad = 2;

// Loading a model that has an SLO costs a miss as well as the time.
constexpr double kWeightOfAnSlo = 4;

// Victims that are not ready are waited for if they would cost this many times less.
constexpr double kWorthWaitingFactor = 3;

constexpr double kLeastReloadSeconds = 1e-3;

}  // namespace

struct Residency::Candidate {
  // From the least harmful to take.
  enum class Tier { kIdle, kWanted, kRunning, kNotYet };

  DeviceId device{};
  WeightsId weights{};
  Tier tier = Tier::kIdle;
  Victim victim;
  // It is asked for every few seconds, by a class that is no lower than the newcomer's.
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

std::optional<Residency::Candidate> Residency::as_candidate(const Goal& goal, DeviceId device,
                                                            WeightsId weights) const {
  const Holding& holding = at(device).holdings.at(weights);
  if (holding.entry.is_fixed || holding.state > Holding::State::kResident) return std::nullopt;
  Candidate candidate{
      device, weights, Candidate::Tier::kNotYet, {holding.entry.weights, loss_without(weights)}};
  const bool is_at_work = holding.loading || holding.runs != ByClass<uint32_t>{};
  candidate.is_worth_awaiting = !is_at_work || !is_overdue(holding.last_used);
  if (holding.loading) return candidate;

  const Weights& own = weights_[index_of(weights)];
  candidate.is_in_demand =
      own.last_class <= goal.work_class && own.popularity.is_hot(now_, settings_.max_wait);
  const std::optional<Class> busy = busy_with(holding);
  const bool is_hot = own.popularity.is_hot(now_, own.reload_time);
  if (!busy && !is_hot) {
    candidate.tier = Candidate::Tier::kIdle;
    return candidate;
  }
  const Class served =
      std::min(busy.value_or(own.last_class), is_hot ? own.last_class : kClasses.back());
  if (served < goal.work_class || goal.kind > Goal::Kind::kDemanded) return std::nullopt;
  const bool has_stayed = now_ - holding.resident_since >= kStayPerLoad * own.reload_time;
  const bool gives_way = served > goal.work_class || (is_overdue(goal.since) && has_stayed);
  // It runs at least once for each load, or models could push each other out for ever.
  if (gives_way && (holding.has_run || !busy)) {
    candidate.tier =
        holding.runs == ByClass<uint32_t>{} ? Candidate::Tier::kWanted : Candidate::Tier::kRunning;
  }
  return candidate;
}

// Frees `needed` of the device, or with none of the holder's quota.
Residency::Room Residency::evict(const Goal& goal, std::optional<DeviceId> device, Bytes needed) {
  if (goal.kind == Goal::Kind::kPreloaded) return Room::kNone;
  std::vector<Candidate> candidates;
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    if (device && device != DeviceId{index}) continue;
    for (const auto& [weights, holding] : devices_[index].holdings) {
      if (weights == weights_of(goal.model) && device) continue;
      if (!device && holding.entry.holder != goal.holder) continue;
      if (const auto candidate = as_candidate(goal, DeviceId{index}, weights)) {
        candidates.push_back(*candidate);
      }
    }
  }
  const auto choose = [&](auto is_eligible) {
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
  const std::vector<Candidate> best = choose(&Candidate::is_worth_awaiting);
  using enum Candidate::Tier;
  for (const Candidate::Tier tier : {kIdle, kWanted, kRunning}) {
    const auto chosen = choose([&](const Candidate& each) { return each.tier <= tier; });
    // A model in steady use is not taken merely because those that matter less are not ready.
    if (chosen.empty() || (std::ranges::any_of(chosen, &Candidate::is_in_demand) && !best.empty() &&
                           loss_of(chosen) > kWorthWaitingFactor * loss_of(best))) {
      continue;
    }
    for (const Candidate& victim : chosen) {
      withdraw(victim.device, victim.weights,
               device ? Withdrawn::Reason::kEvicted : Withdrawn::Reason::kQuota);
    }
    return Room::kComing;
  }
  // Until it is overdue, it holds nobody up.
  const bool will_have_room = !choose([](const Candidate&) { return true; }).empty();
  return will_have_room && is_overdue(goal.since) ? Room::kComing : Room::kNone;
}

// Whether the device and the holder's quota have that much free, or will once evictions end.
Residency::Room Residency::make_room(const Goal& goal, DeviceId device, Bytes on_device,
                                     Bytes of_quota) {
  if (goal.holder && of_quota > ledger_.room(*goal.holder)) {
    is_short_of_room_ = true;
    // Its runs will end by themselves.
    const MemoryLedger::Totals& held = ledger_.of(*goal.holder);
    const Bytes needed =
        less_or_zero(held.weights + of_quota, ledger_.limit(*goal.holder) + held.leaving);
    return needed == Bytes{} ? Room::kComing : evict(goal, std::nullopt, needed);
  }
  if (at(device).is_spoken_for) return Room::kComing;
  const MemoryLedger::Totals& held = ledger_.of(device);
  const Bytes missing = less_or_zero(held.held() + on_device, ledger_.limit(device));
  if (missing == Bytes{}) return Room::kThere;
  is_short_of_room_ = true;
  // Waiting for another load to end is cheaper than evicting for its peak, unless that drags on.
  const bool is_patient = !is_overdue(goal.since) || goal.kind > Goal::Kind::kDemanded;
  const Bytes needed = less_or_zero(missing, held.leaving + (is_patient ? held.loading : Bytes{}));
  const Room room = needed == Bytes{} ? Room::kComing : evict(goal, device, needed);
  if (room == Room::kComing && goal.kind <= Goal::Kind::kDemanded) at(device).is_spoken_for = true;
  return room;
}

void Residency::make_room_to_run(const Want& want) {
  const auto [request, device, bytes] = want.room.value_or(Want::Room{});
  const Goal goal{.model = want.model,
                  .holder = want.tenant,
                  .work_class = want.work_class,
                  .since = want.since};
  is_short_of_room_ = true;
  // Only weights are evicted for it: what other runs hold will come back by itself.
  const Bytes beyond_runs = less_or_zero(bytes, ledger_.of(device).working);
  if (make_room(goal, device, beyond_runs, bytes) != Room::kThere) return;
  at(device).is_spoken_for = true;
  if (is_overdue(want.since)) at(device).claim = want;
}

void Residency::unload_idle_and_excess() {
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    const DeviceId device{index};
    std::vector<std::pair<double, WeightsId>> idle;
    const Bytes limit = ledger_.limit(device);
    const auto is_over = [&] {
      return ledger_.of(device).weights > limit + ledger_.of(device).leaving;
    };
    for (const auto& [weights, holding] : at(device).holdings) {
      if (holding.state != Holding::State::kResident || holding.entry.is_fixed) continue;
      const bool is_idle = !holding.loading && !busy_with(holding);
      Duration stay{};
      for (const ModelId model : holding.models) {
        stay = std::max(stay, settings(model).unload_after.value_or(kLongestDuration));
      }
      if (is_idle && stay < kLongestDuration && now_ - holding.last_used >= stay) {
        withdraw(device, weights, Withdrawn::Reason::kIdle);
        continue;
      }
      if (stay < kLongestDuration) plan_by((is_idle ? holding.last_used : now_) + stay);
      if (!is_idle || !is_over()) continue;
      const auto bytes = static_cast<double>(holding.entry.weights.count);
      idle.emplace_back(loss_without(weights) / std::max(1.0, bytes), weights);
    }
    // Another process has taken memory, or a model has proved larger than its estimate.
    std::ranges::sort(idle);
    for (const auto& [worth, weights] : idle) {
      if (is_over()) withdraw(device, weights, Withdrawn::Reason::kEvicted);
    }
  }
}

}  // namespace rateio::pool
