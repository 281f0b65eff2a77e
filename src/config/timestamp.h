#pragma once

#include <optional>
#include <string_view>

#include "base/units.h"

namespace rateio::config {

// The time since 1970 in UTC, by each order of day and month in which the date exists. The two are
// the same unless it is written like 01/02/2024, and one row cannot settle that: its file must.
struct Timestamp {
  std::optional<Duration> day_first;
  std::optional<Duration> month_first;
};

// "2024-01-31T13:45:10.25+02:00", "31.01.2024 13:45", "1/31/24 1:45:10 PM", or only "13:45:10".
std::optional<Timestamp> parse_timestamp(std::string_view text);

}  // namespace rateio::config
