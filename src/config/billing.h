// The `billing` section, and amounts of money. docs/billing.md describes the keys.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// In whole units of the currency.
inline constexpr double kHighestPrice = 1e8;
inline constexpr double kHighestBudget = 1e12;

struct Billing {
  // In capitals.
  std::string currency = "USD";
  // As find_timezone() spells it.
  std::string timezone = "UTC";
  // For each device that has no price of its own.
  std::optional<Money> price_per_hour;
  // The part of a price that pays for memory. The rest pays for time.
  double memory_weight = 0.25;

  bool operator==(const Billing&) const = default;
};

Result<Billing> read_billing(const Setting* section);

// In capitals.
Result<std::string> read_currency(const Setting& setting);

// To the nearest millionth.
Result<Money> read_money(const Setting& setting, double most);

// The database's own spelling of a zone that was typed in any letter case.
Result<std::string> find_timezone(std::string_view name);

// Zero where it has none.
Money price_of(const Config& config, DeviceId device);
bool has_prices(const Config& config);

void warn_of_budgets_without_prices(Config& config);

}  // namespace rateio::config
