#include "usage/calendar.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/billing.h"
#include "config/timestamp.h"

namespace rateio::usage {

namespace chrono = std::chrono;

Result<Calendar> Calendar::in(std::string_view timezone) {
  const std::string name = RATEIO_TRY(config::find_timezone(timezone));
  Calendar calendar;
  if (name != "UTC") calendar.zone_ = chrono::locate_zone(name);
  return calendar;
}

chrono::local_seconds Calendar::to_local(Moment moment) const {
  if (zone_ == nullptr) return chrono::local_seconds(moment.time_since_epoch());
  return zone_->to_local(moment);
}

// Where clocks skip a time, as some do at midnight, this is the moment of the skip.
Moment Calendar::from_local(chrono::local_seconds time) const {
  if (zone_ == nullptr) return Moment(time.time_since_epoch());
  return zone_->to_sys(time, chrono::choose::earliest);
}

// Not by way of from_local(), so that an hour which clocks repeat is two hours.
Moment Calendar::start_of_hour(Moment moment) const {
  const chrono::local_seconds time = to_local(moment);
  return moment - (time - chrono::floor<chrono::hours>(time));
}

Moment Calendar::start_of_day(Moment moment) const {
  return from_local(chrono::floor<chrono::days>(to_local(moment)));
}

Period Calendar::month_of(Moment moment) const {
  const chrono::year_month_day date(chrono::floor<chrono::days>(to_local(moment)));
  const chrono::year_month month = date.year() / date.month();
  return {from_local(chrono::local_days(month / 1)),
          from_local(chrono::local_days((month + chrono::months(1)) / 1))};
}

std::string Calendar::day_name(Moment moment) const {
  const chrono::year_month_day date(chrono::floor<chrono::days>(to_local(moment)));
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
}

std::string Calendar::time_name(Moment moment) const {
  const chrono::local_seconds time = to_local(moment);
  const int64_t minutes = (time - chrono::floor<chrono::days>(time)) / chrono::minutes(1);
  const int64_t ahead = (time.time_since_epoch() - moment.time_since_epoch()) / chrono::minutes(1);
  return fmt::format("{}T{:02}:{:02}{}{:02}:{:02}", day_name(moment), minutes / 60, minutes % 60,
                     ahead < 0 ? '-' : '+', std::abs(ahead) / 60, std::abs(ahead) % 60);
}

Result<Period> Calendar::parse_month(std::string_view text, Moment now) const {
  const std::string word = lower(trim(text));
  if (word == "this") return month_of(now);
  if (word == "last") return month_of(month_of(now).from - chrono::seconds(1));
  if (const Result<Period> first = parse_date(word + "-01")) return month_of(first->from);
  return fail(Code::kInvalid, "{} is not a month; write one such as {}, or \"last\"", quote(text),
              month_name(now));
}

Result<Period> Calendar::parse_date(std::string_view text) const {
  const std::string written = lower(trim(text));
  // With its year first, nobody can mistake the day for the month.
  const bool has_year = written.find_first_not_of("0123456789") == 4;
  const std::optional<config::Timestamp> stamp = config::parse_timestamp(written);
  if (!has_year || !stamp || !stamp->day_first) {
    return fail(Code::kInvalid,
                "{} is not a date; write one such as 2026-01-31 or 2026-01-31T14:00", quote(text));
  }
  const auto seconds = chrono::floor<chrono::seconds>(*stamp->day_first);
  const chrono::local_seconds local(seconds);
  const size_t colon = written.find(':');
  if (colon == std::string::npos) {
    return Period{from_local(local), from_local(local + chrono::days(1))};
  }
  // "Z", "UTC", "GMT" or an offset.
  const bool has_zone = written.find_first_of("zt+-", colon) != std::string::npos;
  const Moment moment = has_zone ? Moment(seconds) : from_local(local);
  return Period{moment, moment};
}

}  // namespace rateio::usage
