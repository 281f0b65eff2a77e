// Hours, days and months in the time zone of the bill.
#pragma once

#include <optional>

#include "usage/page.h"

namespace rateio::usage {

// From `from`, up to but without `to`.
struct Period {
  Moment from = Moment::min();
  Moment to = Moment::max();

  bool operator==(const Period&) const = default;
};

class Calendar {
 public:
  // The default is UTC.
  static Result<Calendar> in(std::string_view timezone);

  std::string_view timezone() const { return zone_ != nullptr ? zone_->name() : "UTC"; }

  Moment start_of_hour(Moment moment) const;
  Moment start_of_day(Moment moment) const;
  Period month_of(Moment moment) const;

  // "2026-12", "2026-12-25" and "2026-12-25T14:00+05:30".
  std::string month_name(Moment moment) const { return day_name(moment).substr(0, 7); }
  std::string day_name(Moment moment) const;
  std::string time_name(Moment moment) const;

  // "2026-12", "this" or "last".
  Result<Period> parse_month(std::string_view text, Moment now) const;
  // A date is the whole of that day, and a date with a time is an empty period at that moment.
  Result<Period> parse_date(std::string_view text) const;

 private:
  std::chrono::local_seconds to_local(Moment moment) const;
  Moment from_local(std::chrono::local_seconds time) const;

  const std::chrono::time_zone* zone_ = nullptr;
};

}  // namespace rateio::usage
