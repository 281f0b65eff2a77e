#include "pool/waits.h"

#include <ranges>

namespace rateio::pool {
namespace {

// For a crowd that nobody is joining.
constexpr double kLeastSamplesASecond = 200;

// One group's entries come together, so a pair that repeats is among the last.
constexpr size_t kLastEntriesMerged = 8;

}  // namespace

Waits::Group& Waits::begin(const Waiting& waiting, Delays& delays, Time now) {
  const Key key = key_of(waiting);
  auto place = groups_.lower_bound(key);
  if (place == groups_.end() || place->first != key) {
    place = spare_.insert(groups_, place, key, Group{waiting, now});
  }
  if (is_crowded()) beginnings_.add(std::chrono::seconds(1), now);
  Group& group = place->second;
  blame_holder(group, now);
  ++group.steps;
  delays.add(group.delays, -1);
  return group;
}

void Waits::end(const Waiting& waiting, Delays& delays, Time now) {
  const auto place = groups_.find(key_of(waiting));
  Group& group = place->second;
  blame_holder(group, now);
  delays.add(group.delays, +1);
  if (--group.steps == 0) spare_.erase(groups_, place);
}

size_t Waits::samples_due(Duration elapsed, Time now) {
  samples_owed_ += to_seconds(elapsed) * std::max(kLeastSamplesASecond, beginnings_.lanes(now));
  samples_owed_ = std::min(samples_owed_, static_cast<double>(groups_.size()));
  const auto due = static_cast<size_t>(samples_owed_);
  samples_owed_ -= static_cast<double>(due);
  return due;
}

Waits::Group& Waits::next_to_sample() {
  auto next = groups_.upper_bound(last_sampled_);
  if (next == groups_.end()) next = groups_.begin();
  last_sampled_ = next->first;
  return next->second;
}

void Waits::set_holder(Group& group, std::optional<TenantId> holder, Time now) {
  // A sample stands for the time before it, since a group's first comes at no random moment.
  if (holder) group.holder = holder;
  blame_holder(group, now);
  group.attributed_until = now;
  group.holder = holder;
}

void Waits::blame_holder(Group& group, Time now) {
  if (!group.holder || group.attributed_until == now) return;
  const Duration elapsed = now - std::exchange(group.attributed_until, now);
  add(group.sample.tenant, *group.holder, elapsed * group.steps);
  if (group.holder != group.sample.tenant) group.delays.behind_others += elapsed;
}

void Waits::add(TenantId tenant, TenantId holder, Duration time) {
  for (Waited& earlier : untold_ | std::views::reverse | std::views::take(kLastEntriesMerged)) {
    if (earlier.tenant != tenant) break;
    if (earlier.holder != holder) continue;
    earlier.time += time;
    return;
  }
  untold_.push_back({tenant, holder, time});
}

void Waits::tell(std::vector<Action>& actions) {
  actions.insert(actions.end(), untold_.begin(), untold_.end());
  untold_.clear();
}

}  // namespace rateio::pool
