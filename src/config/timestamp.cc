#include "config/timestamp.h"

#include <algorithm>
#include <chrono>

#include "base/text.h"
#include "config/names.h"

namespace rateio::config {
namespace {

using namespace std::chrono_literals;

// Each take_ function removes what it recognises from the front of `text`.

bool take_one_of(std::string_view& text, std::string_view characters) {
  if (text.empty() || !characters.contains(text.front())) return false;
  text.remove_prefix(1);
  return true;
}

bool take_word(std::string_view& text, std::string_view word) {
  text = trim(text);
  if (!equal_ignoring_case(text.substr(0, word.size()), word)) return false;
  text.remove_prefix(word.size());
  return true;
}

std::string_view take_digits(std::string_view& text, size_t most) {
  const std::string_view digits =
      text.substr(0, std::min(most, text.find_first_not_of("0123456789")));
  text.remove_prefix(digits.size());
  return digits;
}

// Both give -1 where there is no number.
int64_t take_number(std::string_view& text, size_t most_digits) {
  return parse_digits(take_digits(text, most_digits)).value_or(-1);
}

int64_t take_next_number(std::string_view& text, std::string_view joints, size_t most_digits) {
  return take_one_of(text, joints) ? take_number(text, most_digits) : -1;
}

std::optional<Duration> midnight(int64_t year, int64_t month, int64_t day) {
  if (year < 100) year += 2000;
  if (year < 1900 || year > 2200 || month > 12 || day > 31) return std::nullopt;
  const std::chrono::year_month_day date{std::chrono::year(static_cast<int>(year)),
                                         std::chrono::month(static_cast<unsigned>(month)),
                                         std::chrono::day(static_cast<unsigned>(day))};
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch();
}

std::optional<Timestamp> take_date(std::string_view& text) {
  const int64_t first = take_number(text, 4);
  const int64_t second = take_next_number(text, "-/.", 2);
  const int64_t third = take_next_number(text, "-/.", 4);
  if (std::min({first, second, third}) < 0) return std::nullopt;
  const Timestamp date =
      first > 31 ? Timestamp{midnight(first, second, third), midnight(first, second, third)}
                 : Timestamp{midnight(third, second, first), midnight(third, first, second)};
  if (!date.day_first && !date.month_first) return std::nullopt;
  return date;
}

std::optional<Duration> take_clock(std::string_view& text) {
  int64_t hour = take_number(text, 2);
  const int64_t minute = take_next_number(text, ":", 2);
  const int64_t second = take_one_of(text, ":") ? take_number(text, 2) : 0;
  if (std::min({hour, minute, second}) < 0 || hour > 24 || minute > 59 || second > 60) {
    return std::nullopt;
  }
  std::string fraction(take_one_of(text, ".,") ? take_digits(text, text.size()) : "");
  fraction.resize(9, '0');
  if (take_word(text, "am")) hour %= 12;
  if (take_word(text, "pm")) hour = hour % 12 + 12;
  return hour * 1h + minute * 1min + second * 1s + Duration(*parse_digits(fraction));
}

// How far the time is ahead of UTC.
std::optional<Duration> take_zone(std::string_view& text) {
  std::ignore = take_word(text, "z") || take_word(text, "utc") || take_word(text, "gmt");
  const int sign = text.starts_with('-') ? -1 : 1;
  if (!take_one_of(text, "+-")) return 0s;
  const int64_t hours = take_number(text, 2);
  if (hours < 0) return std::nullopt;
  take_one_of(text, ":");
  return sign * (hours * 1h + std::max<int64_t>(0, take_number(text, 2)) * 1min);
}

}  // namespace

std::optional<Timestamp> parse_timestamp(std::string_view text) {
  text = trim(text);
  const bool has_date = text.find(':') > 2;
  std::optional<Timestamp> stamp = has_date ? take_date(text) : Timestamp{0s, 0s};
  if (!stamp || text.empty()) return stamp;
  while (take_one_of(text, "Tt_, ")) continue;
  const std::optional<Duration> clock = take_clock(text);
  const std::optional<Duration> zone = take_zone(text);
  if (!clock || !zone || !text.empty()) return std::nullopt;
  if (stamp->day_first) *stamp->day_first += *clock - *zone;
  if (stamp->month_first) *stamp->month_first += *clock - *zone;
  return stamp;
}

}  // namespace rateio::config
