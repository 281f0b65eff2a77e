#include "plan/advise/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "config/billing.h"
#include "config/sharing.h"

namespace rateio::plan::advise {
namespace {

using config::Section;
using config::Setting;

// Takes each * as short as will do, so it never goes back further than the last.
bool matches_pattern(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  while (true) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return name.ends_with(pattern);
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
  }
}

Result<Wish> read_wish(const Setting& setting) {
  const Section keys =
      RATEIO_TRY(setting.section({"class", "isolation", "headroom", "memory", "compute"}));
  Wish wish;
  if (keys["class"]) wish.rank = RATEIO_TRY(config::read_class(*keys["class"]));
  if (keys["isolation"]) wish.isolation = RATEIO_TRY(read_isolation(*keys["isolation"]));
  if (keys["headroom"]) wish.headroom = RATEIO_TRY(read_headroom(*keys["headroom"]));
  if (const Setting* memory = keys["memory"]) {
    const Bytes size = RATEIO_TRY(memory->size());
    if (size < mebibytes(1) || size > mebibytes(1 << 24)) {
      return memory->refuse("must be from 1MiB to 16TiB, with its unit, as in 8GiB");
    }
    wish.mib = (size.count + mebibytes(1).count - 1) >> 20;
  }
  if (keys["compute"]) {
    // A pod asks in whole percent.
    wish.compute_milli = 10 * std::lround(100 * RATEIO_TRY(keys["compute"]->percent(0.01, 1)));
  }
  return wish;
}

Result<> read_rules(const Section& keys, Settings& settings) {
  if (keys["workloads"]) {
    const Setting& workloads = *keys["workloads"];
    if (workloads.node().kind != config::YamlNode::Kind::kMap && !workloads.empty()) {
      return workloads.refuse(
          "must be a section of lines such as \"search/embed: {class: online}\"");
    }
    for (const Setting& entry : workloads.entries()) {
      settings.rules.push_back({entry.key(), RATEIO_TRY(read_wish(entry))});
    }
  }
  if (keys["exclude"] && !keys["exclude"]->empty()) {
    for (const Setting& item : keys["exclude"]->items()) {
      settings.rules.push_back({RATEIO_TRY(item.text()), {.is_excluded = true}});
    }
  }
  if (settings.rules.size() <= kMostRules) return {};
  return keys[keys["workloads"] ? "workloads" : "exclude"]->refuse(
      fmt::format("there are {} rules, and the limit is {}; a * lets one name many workloads",
                  settings.rules.size(), kMostRules));
}

Result<> read_tenants(const Setting& setting, Settings& settings) {
  constexpr std::string_view kRule = "must be up to 63 small letters, digits and dashes";
  for (const Setting& tenant : RATEIO_TRY(setting.named())) {
    if (!is_dns_label(tenant.key())) return tenant.refuse(fmt::format("its name {}", kRule));
    for (const Setting& item : tenant.items()) {
      const std::string space = RATEIO_TRY(item.text());
      if (!is_dns_label(space)) {
        return item.refuse(fmt::format("the namespace {} {}", quote(space), kRule));
      }
      const auto [other, is_new] = settings.tenants.emplace(space, tenant.key());
      if (is_new) continue;
      return item.refuse(
          fmt::format("the namespace {} is already in {}", quote(space), quote(other->second)));
    }
  }
  return {};
}

Result<> read_prices(const Setting& setting, Settings& settings) {
  for (const Setting& price : RATEIO_TRY(setting.named())) {
    const double amount = RATEIO_TRY(price.number(0, config::kHighestPrice));
    const std::string model = equal_ignoring_case(price.key(), "other") ? "" : price.key() + "=";
    RATEIO_TRY(price.locate(settings.prices.add(fmt::format("{}{}", model, amount))));
    settings.has_prices = true;
  }
  return {};
}

Result<> read_class_isolation(const Setting& setting, Settings& settings) {
  const Section keys = RATEIO_TRY(setting.section({"online", "batch", "experiment"}));
  for (size_t i = 0; i < kClassCount; ++i) {
    const Setting* own = keys[to_string(static_cast<Class>(i))];
    if (own) settings.isolation[i] = RATEIO_TRY(read_isolation(*own));
  }
  return {};
}

}  // namespace

Result<Settings> parse_settings(std::string_view text, const std::string& file) {
  config::Document document{.name = file};
  const auto tree = RATEIO_TRY(config::parse_yaml(text, file));
  const Section keys = RATEIO_TRY(Setting(document, *tree)
                                      .section({"headroom", "isolation", "workloads", "exclude",
                                                "tenants", "prices", "currency"}));
  Settings settings;
  if (keys["headroom"]) settings.headroom = RATEIO_TRY(read_headroom(*keys["headroom"]));
  if (keys["currency"]) settings.currency = RATEIO_TRY(config::read_currency(*keys["currency"]));
  if (keys["isolation"]) RATEIO_TRY(read_class_isolation(*keys["isolation"], settings));
  if (keys["tenants"]) RATEIO_TRY(read_tenants(*keys["tenants"], settings));
  if (keys["prices"]) RATEIO_TRY(read_prices(*keys["prices"], settings));
  RATEIO_TRY(read_rules(keys, settings));
  settings.warnings = std::move(document.warnings);
  return settings;
}

Result<Isolation> read_isolation(const Setting& setting) {
  const std::string name = RATEIO_TRY(setting.text());
  if (const std::optional<Isolation> isolation = cluster::parse_isolation(name)) return *isolation;
  return setting.refuse(fmt::format("{} is none of time-slice, mps, mig and whole", quote(name)));
}

Result<double> read_headroom(const Setting& setting) { return setting.percent(0, 10); }

Wish wish_for(const Settings& settings, std::string_view name, std::vector<bool>& used) {
  Wish wish;
  for (size_t i = 0; i < settings.rules.size(); ++i) {
    const auto& [pattern, own] = settings.rules[i];
    if (!matches_pattern(pattern, name)) continue;
    used[i] = true;
    if (own.rank) wish.rank = own.rank;
    if (own.isolation) wish.isolation = own.isolation;
    if (own.headroom) wish.headroom = own.headroom;
    if (own.mib) wish.mib = own.mib;
    if (own.compute_milli) wish.compute_milli = own.compute_milli;
    wish.is_excluded = wish.is_excluded || own.is_excluded;
  }
  return wish;
}

bool is_dns_label(std::string_view name) {
  return name.size() <= 63 && !name.contains('.') && is_dns_name(name);
}

bool is_dns_name(std::string_view name) {
  const auto is_plain = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); };
  return !name.empty() && name.size() <= 253 && is_plain(name.front()) && is_plain(name.back()) &&
         std::ranges::all_of(name, [&](char c) { return is_plain(c) || c == '-' || c == '.'; });
}

}  // namespace rateio::plan::advise
