// What each tenant has spent in each month, and what follows from its budget. It reads no clock.
// For one thread at a time.
#pragma once

#include "config/config.h"
#include "usage/calendar.h"

namespace rateio::usage {

struct Month {
  struct Tenant {
    Money cost;
    int64_t requests = 0;
    int64_t tokens = 0;
  };

  std::map<std::string, Tenant> tenants;
  Money idle;

  // With -1, takes the page out again.
  void add(const Page& page, int sign = 1);
};

// By their first moments.
using Months = std::map<Moment, Month>;

class Budgets {
 public:
  // From 80% of a budget, and from all of it.
  enum class Level { kWithin, kNear, kSpent };

  struct Standing {
    Level level = Level::kWithin;
    std::optional<Error> refusal;
  };

  // For the log and the audit log.
  struct Notice {
    // "budget.warn", "budget.refuse" or "budget.lift".
    std::string action;
    std::string tenant;
    std::string text;
  };

  Budgets(Calendar calendar, std::string currency)
      : calendar_(calendar), currency_(std::move(currency)) {}

  // What other processes booked.
  void add(const Months& earlier);
  // The meter's pages, in order. One takes the place of its own last revision.
  void put(const Page& page);

  // Whatever follows is about the month that `now` is in.
  void set_time(Moment now);
  const Month& month() { return months_[period_.from]; }
  // Adds a notice if the standing is not what it was.
  Standing review(const config::Tenant& tenant, std::vector<Notice>& notices);

 private:
  struct Told {
    Level level = Level::kWithin;
    bool is_refused = false;
  };

  Calendar calendar_;
  std::string currency_;
  Months months_;
  std::optional<Page> last_;
  Moment now_;
  Period period_;
  std::map<std::string, Told> told_;
};

}  // namespace rateio::usage
