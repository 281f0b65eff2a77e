#include "pool/shares.h"

#include <algorithm>
#include <utility>

namespace rateio::pool {
namespace {

constexpr Duration kActiveFor = std::chrono::seconds(1);
constexpr Duration kShedCountsFor = std::chrono::milliseconds(250);

constexpr Duration kLongestAwaited = std::chrono::milliseconds(3);

constexpr Duration kLevelLasts = std::chrono::milliseconds(20);
// In a crowd it lasts until there has been an offer for each tenant to pay for sorting them, or so
// much longer.
constexpr Duration kLevelLastsInACrowd = std::chrono::seconds(1);
// Clients that wait for their answers ask for no more than they get. So that what is lent to them
// does not count as their share, the level stays below this part of the hungriest tenant's demand.
constexpr double kBelowTheHungriest = 0.8;

}  // namespace

void Shares::set_share(TenantId tenant, double share) {
  if (index_of(tenant) >= accounts_.size()) accounts_.resize(index_of(tenant) + 1);
  Account& account = at(tenant);
  if (account.active) active_shares_ += share - account.share;
  account.share = share;
}

void Shares::offer(TenantId tenant, Duration cost, Time now) {
  Account& account = at(tenant);
  account.demand.add(cost, now);
  demand_.add(cost, now);
  ++offers_since_level_;
  if (const std::optional<Time> answered = std::exchange(account.answered, std::nullopt)) {
    const Duration gap = std::min(now - *answered, 4 * kLongestAwaited);
    account.comes_back_in = (3 * account.comes_back_in.value_or(gap) + gap) / 4;
  }
  account.seen = now;
  if (!account.active) {
    account.active = true;
    active_shares_ += account.share;
    active_.emplace(now + kActiveFor, tenant);
  }
  retire_the_idle(now);
}

void Shares::share_out(double lanes, Time now) {
  const bool is_paid_for = offers_since_level_ + kFewTenants >= active_.size();
  if (now < level_stale_at_ + (is_paid_for ? Duration::zero() : kLevelLastsInACrowd)) return;
  offers_since_level_ = 0;
  level_stale_at_ = now + kLevelLasts;
  // Each tenant's demand for a unit of its share, and that share.
  std::vector<std::pair<double, double>> wants;
  wants.reserve(active_.size());
  for (const auto& [until, tenant] : active_) {
    wants.emplace_back(demand(tenant, now) / at(tenant).share, at(tenant).share);
  }
  std::ranges::sort(wants);
  double shares = active_shares_;
  for (const auto& [want, share] : wants) {
    level_ = std::min(lanes / std::max(shares, share), kBelowTheHungriest * wants.back().first);
    if (want >= level_) break;
    lanes -= want * share;
    shares -= share;
  }
}

void Shares::retire_the_idle(Time now) {
  while (active_.begin()->first <= now) {
    auto entry = active_.extract(active_.begin());
    Account& account = at(entry.value().second);
    if (account.waiting) account.seen = now;
    if (account.seen + kActiveFor > now) {
      entry.value().first = account.seen + kActiveFor;
      active_.insert(std::move(entry));
    } else {
      account.active = false;
      active_shares_ -= account.share;
    }
  }
}

void Shares::set_waiting(TenantId tenant, bool waiting, Duration urgent_work, Time now) {
  Account& account = at(tenant);
  urgent_work_ += urgent_work - account.urgent_work;
  account.urgent_work = urgent_work;
  if (waiting == account.waiting) return;
  account.waiting = waiting;
  if (!waiting) {
    spare_.erase(order_, std::pair(account.turn, tenant));
    return;
  }

  if (awaited_ == tenant) awaited_.reset();
  if (now >= std::exchange(rests_from_, kNever)) virtual_now_ = latest_turn_;
  // Idleness earns no credit. But one whose line was emptied by shedding has not been idle.
  const double credit = account.shed > now - kActiveFor ? to_seconds(kLeeway) / account.share : 0;
  account.turn = std::max(account.turn, virtual_now_ - credit);
  spare_.insert(order_, {account.turn, tenant});
}

void Shares::note_finished(TenantId tenant, Duration took, Time now) {
  Account& account = at(tenant);
  account.answered = now;
  if (account.waiting) return;
  const Duration worth_waiting = std::min(kLongestAwaited, took / 4);
  if (!account.comes_back_in || *account.comes_back_in > worth_waiting) return;
  if (awaited_ && now < awaited_until_ && at(*awaited_).turn < account.turn) return;
  awaited_ = tenant;
  awaited_until_ = now + worth_waiting;
}

std::optional<Time> Shares::awaited_until(TenantId next, Time now) const {
  if (!awaited_ || now >= awaited_until_ || at(*awaited_).turn >= at(next).turn)
    return std::nullopt;
  return awaited_until_;
}

bool Shares::comes_straight_back(TenantId tenant) const {
  return at(tenant).comes_back_in.value_or(Duration::max()) <= kLongestAwaited;
}

void Shares::charge(TenantId tenant, Duration device_time) {
  Account& account = at(tenant);
  auto entry = account.waiting ? order_.extract({account.turn, tenant}) : Order::node_type();
  // It may have been passed over for long, when its quota was spent or its model was elsewhere.
  account.turn = std::max(account.turn, virtual_now_ - to_seconds(kLeeway) / account.share);
  account.turn += to_seconds(device_time) / account.share;
  latest_turn_ = std::max(latest_turn_, account.turn);
  if (entry.empty()) return;
  entry.value().first = account.turn;
  order_.insert(std::move(entry));
}

void Shares::reach_turn_of(TenantId tenant) {
  virtual_now_ = std::max(virtual_now_, at(tenant).turn);
  latest_turn_ = std::max(latest_turn_, virtual_now_);
}

Duration Shares::time_until(TenantId tenant, double turn) const {
  const double seconds = (turn - at(tenant).turn) * at(tenant).share;
  return scaled(std::chrono::seconds(1), std::clamp(seconds, -86'400.0, 86'400.0));
}

bool Shares::is_ahead(TenantId tenant, Time now, Duration leeway) const {
  return time_until(tenant, virtual_now_) < -leeway || at(tenant).shed > now - kShedCountsFor;
}

bool Shares::is_ahead_of(TenantId tenant, TenantId other) const {
  return time_until(tenant, at(other).turn) < -kLeeway;
}

double Shares::entitled(TenantId tenant, double lanes) const {
  return std::max(lanes * part(tenant), std::min(lanes, level_ * at(tenant).share));
}

double Shares::part(TenantId tenant) const {
  const Account& account = at(tenant);
  return account.share /
         std::max(account.share, active_shares_ + (account.active ? 0 : account.share));
}

}  // namespace rateio::pool
