#include "config/sharing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/ids.h"
#include "config/billing.h"
#include "config/devices.h"
#include "config/loading.h"

namespace rateio::config {
namespace {

constexpr double kLowestRate = 0.001;
constexpr uint32_t kHighestRate = 1'000'000'000;
constexpr double kLargestFloor = 0.5;

Result<> read_rate(const Section& keys, Quota& quota) {
  if (const Setting* rate = keys["requests_per_second"]) {
    quota.requests_per_second = RATEIO_TRY(rate->number(kLowestRate, kHighestRate));
    quota.burst = static_cast<uint32_t>(std::ceil(*quota.requests_per_second));
  }
  if (const Setting* burst = keys["burst"]) {
    if (!quota.requests_per_second) {
      return burst->refuse("needs requests_per_second, the rate at which a burst is earned back");
    }
    quota.burst = RATEIO_TRY(burst->integer(1, kHighestRate));
  }
  return {};
}

// Any number of 0 or more is taken, as the nearest that can be enforced.
Result<uint64_t> read_token_rate(const Setting& setting) {
  RATEIO_TRY(setting.check_number());
  if (const Result<uint32_t> whole = setting.integer(1, kHighestRate)) return *whole;
  const double asked = setting.number(0, kHighestRate).value_or(kHighestRate);
  const auto taken = static_cast<uint64_t>(std::max(1.0, std::round(asked)));
  setting.warn(fmt::format("is taken as {}; write a whole number from 1 to {}, with no dot", taken,
                           kHighestRate));
  return taken;
}

Result<> read_budget(const Section& keys, Quota& quota) {
  if (const Setting* amount = keys["monthly_budget"]) {
    quota.monthly_budget = RATEIO_TRY(read_money(*amount, kHighestBudget));
    // "1.500" is fifteen hundred to some.
    const std::string written = RATEIO_TRY(amount->text());
    if (written.size() > 4 && written[written.size() - 4] == '.' && !written.starts_with('0')) {
      amount->warn("its dot is taken as a decimal point; write thousands with no separator");
    }
  }
  if (const Setting* over = keys["over_budget"]) {
    quota.refuses_over_budget = RATEIO_TRY(over->choice({"refuse", "warn"})) == "refuse";
    if (!quota.monthly_budget) over->warn("has no effect without monthly_budget");
  }
  return {};
}

}  // namespace

Result<Class> read_class(const Setting& setting) {
  const std::string_view name = RATEIO_TRY(setting.choice({"online", "batch", "experiment"}));
  return parse_class(name).value_or(Class::kOnline);
}

Result<std::array<double, kClassCount>> read_floor(const Setting& setting) {
  std::array<double, kClassCount> floor{};
  if (setting.node().kind != YamlNode::Kind::kMap) {
    floor[index_of(Class::kBatch)] = RATEIO_TRY(setting.percent(0, kLargestFloor));
    return floor;
  }
  const Section keys = RATEIO_TRY(setting.section({"batch", "experiment"}));
  double total = 0;
  for (const Class rank : {Class::kBatch, Class::kExperiment}) {
    if (const Setting* part = keys[to_string(rank)]) {
      floor[index_of(rank)] = RATEIO_TRY(part->percent(0, kLargestFloor));
      total += floor[index_of(rank)];
    }
  }
  // Parts that add up to the limit in decimal may pass it in binary.
  if (total > kLargestFloor + 1e-9) {
    return setting.refuse(
        fmt::format("adds up to {:g}%, and the limit is {:g}%", 100 * total, 100 * kLargestFloor));
  }
  return floor;
}

Result<Quota> read_quota(const Setting& section) {
  const Section keys =
      RATEIO_TRY(section.section({"requests_per_second", "burst", "device_time", "queued_size",
                                  "tokens_per_minute", "memory", "monthly_budget", "over_budget"}));
  Quota quota;
  RATEIO_TRY(read_rate(keys, quota));
  if (const Setting* time = keys["device_time"]) {
    quota.device_time = RATEIO_TRY(time->percent(0.0001, 1));
  }
  if (const Setting* size = keys["queued_size"]) {
    quota.queued_size = RATEIO_TRY(size->size_limit(kQueuedSizeBound));
  }
  if (const Setting* size = keys["memory"])
    quota.memory = RATEIO_TRY(size->size_limit(kMemoryBound));
  if (const Setting* rate = keys["tokens_per_minute"]) {
    quota.tokens_per_minute = RATEIO_TRY(read_token_rate(*rate));
  }
  RATEIO_TRY(read_budget(keys, quota));
  return quota;
}

Result<std::vector<std::string>> read_device_names(const Setting& list) {
  if (list.empty()) return list.refuse("is empty; list devices, or remove the key to allow all");
  const std::vector<Setting> items = list.items();
  if (items.size() > kMostDevices) {
    return list.refuse(fmt::format("has more than the limit of {} devices", kMostDevices));
  }
  std::vector<std::string> names;
  for (const Setting& item : items) {
    std::string name = RATEIO_TRY(item.text());
    if (!std::ranges::contains(names, name)) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace rateio::config
