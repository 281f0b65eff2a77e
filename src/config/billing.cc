#include "config/billing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "config/names.h"
#include "config/upstream.h"

namespace rateio::config {
namespace {

constexpr size_t kLongestCurrency = 16;

}  // namespace

Result<std::string> read_currency(const Setting& setting) {
  const std::string written = RATEIO_TRY(setting.text());
  std::string code = lower(written);
  if (code.size() > kLongestCurrency ||
      !std::ranges::all_of(code, [](char c) { return c >= 'a' && c <= 'z'; })) {
    return setting.refuse(fmt::format("must be a code of up to {} letters, such as EUR, not {}",
                                      kLongestCurrency, quote(written)));
  }
  for (char& letter : code) letter = static_cast<char>(letter - 'a' + 'A');
  return code;
}

Result<Money> read_money(const Setting& setting, double most) {
  RATEIO_TRY(setting.check_number());
  return Money{std::llround(RATEIO_TRY(setting.number(0, most)) * 1e6)};
}

Result<std::string> find_timezone(std::string_view name) {
  // Spares most servers the reading of the database.
  if (equal_ignoring_case(trim(name), "UTC")) return "UTC";
  std::vector<std::string_view> known;
  try {
    const std::chrono::tzdb& database = std::chrono::get_tzdb();
    for (const std::chrono::time_zone& zone : database.zones) known.push_back(zone.name());
    for (const std::chrono::time_zone_link& link : database.links) known.push_back(link.name());
  } catch (const std::runtime_error& error) {
    return fail(Code::kInvalid, "the time zone database cannot be read: {}", error.what());
  }
  std::string wanted(trim(name));
  std::ranges::replace(wanted, ' ', '_');
  for (const std::string_view zone : known) {
    if (equal_ignoring_case(zone, wanted)) return std::string(zone);
  }
  const std::string hint = suggestion(wanted, known);
  return fail(Code::kInvalid, "{} is not a time zone{}", quote(name),
              hint.empty() ? "; write one such as UTC or Europe/Lisbon" : hint);
}

Result<Billing> read_billing(const Setting* section) {
  Billing billing;
  if (section == nullptr) return billing;
  const Section keys =
      RATEIO_TRY(section->section({"currency", "timezone", "price_per_hour", "memory_weight"}));
  if (const Setting* code = keys["currency"]) billing.currency = RATEIO_TRY(read_currency(*code));
  if (const Setting* zone = keys["timezone"]) {
    const std::string name = RATEIO_TRY(zone->text());
    billing.timezone = RATEIO_TRY(zone->locate(find_timezone(name)));
  }
  if (const Setting* price = keys["price_per_hour"]) {
    billing.price_per_hour = RATEIO_TRY(read_money(*price, kHighestPrice));
  }
  if (const Setting* weight = keys["memory_weight"]) {
    billing.memory_weight = RATEIO_TRY(weight->percent(0, 1));
  }
  return billing;
}

Money price_of(const Config& config, DeviceId device) {
  const Money usual = config.billing->price_per_hour.value_or(Money{});
  if (config.devices.empty()) return usual;
  return config.devices[index_of(device)].price_per_hour.value_or(usual);
}

bool has_prices(const Config& config) {
  for (uint32_t id = 0; id < std::max<size_t>(config.devices.size(), 1); ++id) {
    if (price_of(config, DeviceId{id}) > Money{}) return true;
  }
  return std::ranges::any_of(config.models, [](const Model& model) {
    return model.upstream && model.upstream->sites.front().price_per_hour > Money{};
  });
}

void warn_of_budgets_without_prices(Config& config) {
  const auto budgeted = std::ranges::find_if(
      config.tenants, [](const Tenant& tenant) { return tenant.quota.monthly_budget > Money{}; });
  if (budgeted == config.tenants.end() || has_prices(config)) return;
  config.warnings.push_back(
      fmt::format("tenant {} has a monthly_budget, but no device has a price, so nothing counts "
                  "against it; set price_per_hour on the devices or under \"billing\"",
                  quote(budgeted->name)));
}

}  // namespace rateio::config
