// What the user knows better than the metrics do.
#pragma once

#include <map>

#include "base/work_class.h"
#include "config/setting.h"
#include "plan/advise/size.h"
#include "usage/cluster/charges.h"

namespace rateio::plan::advise {

inline constexpr size_t kMostRules = 2000;

struct Wish {
  std::optional<Class> rank;
  std::optional<Isolation> isolation;
  std::optional<double> headroom;
  // Taken as they are, with no headroom.
  std::optional<uint32_t> mib;
  std::optional<uint32_t> compute_milli;
  // It is counted as it is, and gets no patch.
  bool is_excluded = false;
};

struct Rule {
  // "NAMESPACE/NAME", in which a * stands for any text.
  std::string pattern;
  Wish wish;
};

struct Settings {
  double headroom = 0.25;
  // By class, for workloads that no rule gives one.
  std::array<std::optional<Isolation>, kClassCount> isolation;
  // Of two that say the same thing of a workload, the later counts.
  std::vector<Rule> rules;
  // By namespace. Any other is a tenant of its own name.
  std::map<std::string, std::string> tenants;
  usage::CardPrices prices;
  bool has_prices = false;
  std::string currency = "USD";
  // Size workloads however little of them was seen.
  bool insists = false;
  std::vector<std::string> warnings;
};

// An error starts with "FILE:LINE: ".
Result<Settings> parse_settings(std::string_view text, const std::string& file);

// Each reads a value of the file or of a flag.
Result<Isolation> read_isolation(const config::Setting& setting);
Result<double> read_headroom(const config::Setting& setting);

// All that the rules say of a workload. It marks in `used`, by their places, those that match.
Wish wish_for(const Settings& settings, std::string_view name, std::vector<bool>& used);

// Whether Kubernetes takes it as the name of a namespace or a container, and of a workload.
bool is_dns_label(std::string_view name);
bool is_dns_name(std::string_view name);

}  // namespace rateio::plan::advise
