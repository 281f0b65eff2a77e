// The ledgers that `rateio usage` was given.
#pragma once

#include <set>

#include "cli/command.h"
#include "usage/ledger.h"

namespace rateio::cli {

struct Ledgers {
  std::vector<usage::Ledger> ledgers;
  // Of the configs, and of the ledgers that were named by themselves.
  std::set<std::string> timezones;
  std::string currency;
};

Result<Ledgers> open_ledgers(const Given& given);

}  // namespace rateio::cli
