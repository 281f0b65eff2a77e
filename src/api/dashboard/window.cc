#include "api/dashboard/window.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace rateio::api::dashboard {
namespace {

// What a long run is taken to have had of a tick that others filled.
constexpr double kLeastRoom = 0.001;

struct TopicHash {
  size_t operator()(const Topic& topic) const noexcept {
    return (index_of(topic.tenant) << 44) ^ (size_t{topic.subject} << 24) ^
           (index_of(topic.fact) << 20) ^ (index_of(topic.verdict) << 16) ^ topic.bucket;
  }
};

double ratio(Duration part, Duration whole) { return to_seconds(part) / to_seconds(whole); }

}  // namespace

void Figures::add(const Topic& topic, int64_t amount) {
  count += amount;
  if (topic.fact == Fact::kRefused) {
    refused += amount;
  } else if (topic.fact == Fact::kFailed) {
    failed += amount;
  } else if (topic.fact != Fact::kInvalidOrCancelled) {
    answered += amount;
    (topic.fact == Fact::kAnsweredBelowClass ? below_class : at_class)[topic.bucket] += amount;
  }
  if (topic.verdict == Verdict::kMet) met += amount;
  if (topic.verdict >= Verdict::kMissed) {
    missed += amount;
    missed_by_cause.at(index_of(topic.verdict) - index_of(Verdict::kMissed)) += amount;
  }
}

std::optional<Duration> Figures::quantile(double part) const {
  const std::map<uint16_t, int64_t>& buckets = at_class.empty() ? below_class : at_class;
  int64_t total = 0;
  for (const auto& [bucket, amount] : buckets) total += amount;
  // The margin keeps 0.07 * 100 from rounding up to 8.
  auto rank = static_cast<int64_t>(std::ceil(part * static_cast<double>(total) - 1e-6));
  for (const auto& [bucket, amount] : buckets) {
    rank -= amount;
    if (rank <= 0) return Buckets::middle(bucket);
  }
  return std::nullopt;
}

std::optional<double> Figures::attainment() const {
  if (met + missed == 0) return std::nullopt;
  return static_cast<double>(met) / static_cast<double>(met + missed);
}

void Window::tick(const Intake& intake, std::span<const engine::Occupancy::Run> runs, Time now) {
  Tick& latest = ticks_.emplace_back(end_, std::max(now - end_, Duration(1)));
  end_ = now;
  latest.devices.resize(lanes_.size());
  std::unordered_map<Topic, int64_t, TopicHash> sums;
  for (const Note& note : intake.notes) sums[note.topic] += note.amount;
  for (const auto& [topic, amount] : sums) {
    if (amount <= 0) continue;
    if (topic.fact == Fact::kCharged) {
      latest.devices[topic.subject].add(topic.tenant, Duration(amount));
    } else {
      latest.notes.push_back({topic, amount});
      totals_[topic] += amount;
    }
    if (topic.fact == Fact::kAnswered || topic.fact == Fact::kAnsweredBelowClass) {
      last_answers_[{ModelId{topic.subject}, topic.tenant}] = now;
    }
  }
  const Time first = now - span();
  std::erase_if(last_answers_, [&](const auto& last) { return last.second <= first; });
  for (const Intake::LongCharge& bill : intake.long_charges) spread(bill);

  if (ticks_.size() > kFigureTicks) {
    for (const Note& note : std::exchange(ticks_[ticks_.size() - kFigureTicks - 1].notes, {})) {
      const auto total = totals_.find(note.topic);
      total->second -= note.amount;
      if (total->second == 0) totals_.erase(total);
    }
  }
  // A column at a time, so that those which stay keep their ticks.
  if (ticks_.size() > kHistoryTicks) ticks_.erase(ticks_.begin(), ticks_.begin() + kTicksInAColumn);

  const std::map<RunId, Sighting> before = std::exchange(under_way_, {});
  for (const engine::Occupancy::Run& run : runs) {
    const auto seen = before.find(run.id);
    under_way_[run.id] = {run, seen == before.end() ? now : seen->second.since};
  }
}

// A run may have been paused, so each tick gets a part that goes by the room which others left.
void Window::spread(const Intake::LongCharge& bill) {
  const DeviceId device = bill.charge.device;
  std::vector<std::pair<Use*, double>> parts;
  Duration covered{};
  double weight = 0;
  for (Tick& tick : std::views::reverse(ticks_)) {
    const Time end = tick.start + tick.length;
    if (end <= bill.started) break;
    const Duration overlap = std::min(end, bill.ended) - std::max(tick.start, bill.started);
    if (overlap <= Duration::zero()) continue;
    Use& use = tick.devices[index_of(device)];
    const double room = std::max(kLeastRoom, 1 - ratio(use.total, capacity(tick, device)));
    weight += parts.emplace_back(&use, room * to_seconds(overlap)).second;
    covered += overlap;
  }
  for (const auto& [use, own] : parts) {
    const double part = ratio(covered, bill.ended - bill.started) * own / weight;
    use->add(bill.charge.tenant, scaled(bill.charge.device_time, part));
  }
}

Duration Window::span() const {
  if (ticks_.empty()) return {};
  return end_ - ticks_[ticks_.size() - std::min(ticks_.size(), kFigureTicks)].start;
}

bool Window::is_shared(std::span<const ModelId> models) const {
  std::optional<TenantId> user;
  for (const ModelId model : models) {
    for (auto last = last_answers_.lower_bound({model, {}});
         last != last_answers_.end() && last->first.first == model; ++last) {
      if (user && user != last->first.second) return true;
      user = last->first.second;
    }
  }
  return false;
}

Window::Use Window::use_of(const Tick& tick, DeviceId device) const {
  Use use = tick.devices[index_of(device)];
  const auto was_running = [&](const Sighting& seen) {
    return seen.run.device == device && seen.since <= tick.start;
  };
  auto running = under_way_ | std::views::values | std::views::filter(was_running);
  int64_t lanes = 0;
  for (const Sighting& seen : running) lanes += static_cast<int64_t>(seen.run.lanes);
  const Duration room = capacity(tick, device) - use.total;
  if (lanes == 0 || room <= Duration::zero()) return use;
  for (const Sighting& seen : running) {
    use.add(seen.run.tenant,
            std::min(tick.length, room / lanes) * static_cast<int64_t>(seen.run.lanes));
  }
  return use;
}

std::map<TenantId, Share> Window::shares(DeviceId device) const {
  const size_t present = std::min(ticks_.size(), kPresentTicks);
  std::map<TenantId, Share> shares;
  for (size_t index = 0; index < ticks_.size(); ++index) {
    const size_t column = index / kTicksInAColumn;
    const size_t beside = std::min(kTicksInAColumn, ticks_.size() - column * kTicksInAColumn);
    const Use use = use_of(ticks_[index], device);
    // Short runs count where they end, so a tick can seem more than full.
    const Duration whole = std::max(use.total, capacity(ticks_[index], device));
    for (const auto& [tenant, time] : use.by_tenant) {
      Share& share = shares[tenant];
      share.columns.resize(columns());
      share.columns[column] += ratio(time, whole) / static_cast<double>(beside);
      if (index + present < ticks_.size()) continue;
      share.present += ratio(time, whole) / static_cast<double>(present);
    }
  }
  return shares;
}

}  // namespace rateio::api::dashboard
