// A bill, and how it is printed.
#pragma once

#include "usage/bill.h"

namespace rateio::cli {

struct UsageReport {
  usage::Calendar calendar;
  usage::Period period;
  usage::Grouping by;
  std::string currency;
  // It comes from Prometheus, and has card time in place of what only a ledger knows.
  bool is_of_cluster = false;
  int decimals = 2;
  std::vector<usage::Line> lines;
  std::map<std::string, Money> dedicated;
};

std::string to_table(const UsageReport& report);
std::string to_json(const UsageReport& report);
std::string to_csv(const UsageReport& report);

}  // namespace rateio::cli
