#include "usage/meter.h"

#include <algorithm>
#include <cmath>

namespace rateio::usage {
namespace {

// The most that may wait to be paid on one device.
constexpr Duration kLongestDebt = std::chrono::hours(24);

// In millionths.
double price_for(const Tariff& tariff, Duration time) {
  return static_cast<double>(tariff.price_per_hour.millionths) * to_seconds(time) / 3600;
}

}  // namespace

void SharedWeights::add_to(Holdings& holdings) const {
  auto left = static_cast<double>(bytes.count);
  uint64_t claimed = 0;
  for (const auto& [item, count] : cells_in_use) claimed += count;
  // Sequences that share a prefix each claim its cells.
  const double cell = static_cast<double>(std::min(cache, bytes).count) /
                      static_cast<double>(std::max<uint64_t>({cells, claimed, 1}));
  for (const auto& [item, count] : cells_in_use) {
    holdings[item] += cell * static_cast<double>(count);
    left -= cell * static_cast<double>(count);
  }
  std::map<std::string_view, size_t> models;
  for (const Item& user : users) ++models[user.tenant];
  for (const Item& user : users) {
    holdings[user] +=
        std::max(left, 0.0) / static_cast<double>(models.size() * models[user.tenant]);
  }
}

Meter::Meter(int64_t first_id, const std::vector<Tariff>& tariffs) : next_id_(first_id) {
  add_devices(tariffs);
}

void Meter::add_devices(std::span<const Tariff> tariffs) {
  for (const Tariff& tariff : tariffs.subspan(tariffs_.size())) {
    places_.emplace(tariff.device, places_.size());
    tariffs_.push_back(tariff);
    accounts_.emplace_back();
    is_open_ = false;
  }
}

void Meter::set_tariffs(std::vector<Tariff> tariffs) {
  if (tariffs == tariffs_) return;
  tariffs_ = std::move(tariffs);
  is_open_ = false;
}

std::vector<Page> Meter::advance(WallTime end, Duration elapsed, const Uses& used,
                                 const Holdings& held) {
  std::vector<Page> changed;
  WallTime at = end - std::max(elapsed, Duration::zero());
  do {
    const Moment start = std::chrono::floor<Quarters>(at);
    if (!is_open_ || start != page_.start) open_page(start);
    const WallTime until = std::min<WallTime>(end, start + Quarters(1));
    add_service(until - at, held);
    at = until;
    if (at == end) add_work(used);
    settle();
    ++page_.revision;
    changed.push_back(page_);
  } while (at < end);
  return changed;
}

void Meter::open_page(Moment start) {
  page_ = {.id = next_id_++, .start = start};
  for (const Tariff& tariff : tariffs_) page_.services.push_back({tariff});
  for (Account& account : accounts_) account.unspent = 0;
  is_open_ = true;
}

void Meter::add_service(Duration time, const Holdings& held) {
  for (size_t place = 0; place < tariffs_.size(); ++place) {
    Account& account = accounts_[place];
    account.accrued += price_for(tariffs_[place], time);
    const auto whole = static_cast<int64_t>(account.accrued);
    account.accrued -= static_cast<double>(whole);
    account.unspent += whole;
    page_.services[place].time += time;
    page_.services[place].cost.millionths += whole;
  }
  std::vector<double> totals(tariffs_.size());
  for (const auto& [item, bytes] : held) totals[places_.at(item.device)] += bytes;
  for (const auto& [item, bytes] : held) {
    const size_t place = places_.at(item.device);
    const Tariff& tariff = tariffs_[place];
    // A model may turn out larger than its estimate, and leave the device over its budget a while.
    const double room = std::max({static_cast<double>(tariff.memory.count), totals[place], 1.0});
    page_.uses[item].byte_seconds += std::llround(bytes * to_seconds(time));
    accounts_[place].owed[item] += price_for(tariff, time) * tariff.memory_weight * bytes / room;
  }
}

void Meter::add_work(const Uses& used) {
  for (const auto& [item, use] : used) {
    page_.uses[item] += use;
    if (use.device_time <= Duration::zero()) continue;
    const size_t place = places_.at(item.device);
    const Tariff& tariff = tariffs_[place];
    accounts_[place].owed[item] += price_for(tariff, use.device_time) * (1 - tariff.memory_weight) /
                                   static_cast<double>(tariff.lanes);
  }
}

// A run is charged when it ends, so it may owe more than the open page has cost. The rest is paid
// out of the service that follows, which keeps every page's idle cost from going below zero.
void Meter::settle() {
  for (size_t place = 0; place < tariffs_.size(); ++place) {
    const Tariff& tariff = tariffs_[place];
    Account& account = accounts_[place];
    double total = 0;
    for (const auto& [item, owed] : account.owed) total += std::floor(owed);
    const auto unspent = static_cast<double>(account.unspent);
    const double paid_part = total > unspent ? unspent / total : 1;
    const double limit = price_for(tariff, kLongestDebt);
    const double kept_part = total - unspent > limit ? limit / (total - unspent) : 1;
    for (auto& [item, owed] : account.owed) {
      const int64_t paid =
          std::min(account.unspent, static_cast<int64_t>(std::floor(owed) * paid_part));
      owed = (owed - static_cast<double>(paid)) * kept_part;
      account.unspent -= paid;
      if (paid > 0) page_.uses[item].cost.millionths += paid;
    }
    if (tariff.owner.empty() || account.unspent == 0) continue;
    page_.uses[{.tenant = tariff.owner, .device = tariff.device}].cost.millionths +=
        std::exchange(account.unspent, 0);
  }
}

}  // namespace rateio::usage
