#include "plan/advise/sources/log_cells.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "config/cell.h"
#include "config/timestamp.h"
#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Also of the no-break spaces that spreadsheets put before a unit.
std::string_view strip(std::string_view cell) {
  while (!cell.empty() && (cell.front() == ' ' || cell.front() == '\t')) cell.remove_prefix(1);
  while (!cell.empty() && (cell.back() == ' ' || cell.back() == '\t')) cell.remove_suffix(1);
  if (cell.empty() || static_cast<uint8_t>(cell.front() | cell.back()) < 0x80) return cell;
  for (const std::string_view space : {"\u00A0", "\u202F"}) {
    if (cell.starts_with(space)) return strip(cell.substr(space.size()));
    if (cell.ends_with(space)) return strip(cell.substr(0, cell.size() - space.size()));
  }
  return cell;
}

// A number and what follows it.
std::pair<std::string_view, std::string_view> split_unit(std::string_view cell) {
  size_t length = cell.size();
  while (length > 0 && !is_digit(cell[length - 1])) --length;
  return {cell.substr(0, length), strip(cell.substr(length))};
}

std::optional<double> parse_written(std::string_view number) {
  if (const std::optional<double> plain = parse_number(number)) return plain;
  // A comma within a cell is a decimal mark, whatever parts the cells.
  return config::parse_decimal(std::string(number), ';');
}

// "25-Apr-2026 16:06" or "April 25, 2026 4:06 PM", with the year first and the month a number.
std::optional<std::string> with_month_number(std::string_view cell) {
  constexpr std::array<std::string_view, 12> kMonths = {"jan", "feb", "mar", "apr", "may", "jun",
                                                        "jul", "aug", "sep", "oct", "nov", "dec"};
  const std::string text = lower(cell);
  const auto* month =
      std::ranges::find_if(kMonths, [&](std::string_view name) { return text.contains(name); });
  if (month == kMonths.end()) return std::nullopt;
  std::array<std::string_view, 2> numbers;
  std::string_view rest = text;
  for (std::string_view& number : numbers) {
    rest = {std::ranges::find_if(rest, is_digit), rest.end()};
    number = {rest.begin(), std::ranges::find_if_not(rest, is_digit)};
    rest.remove_prefix(number.size());
  }
  if (numbers[0].size() == 4) std::swap(numbers[0], numbers[1]);
  return fmt::format("{}{}-{}-{}{}", numbers[1].size() == 2 ? "20" : "", numbers[1],
                     month - kMonths.begin() + 1, numbers[0], rest);
}

std::optional<LogTime> read_counted_time(double number) {
  constexpr double kSpreadsheetDaysTo1970 = 25'569;
  if (number > 36'526 && number < 73'050) {
    // To the tenth of a second, so that a whole minute does not fall into the one before.
    const double seconds = std::round((number - kSpreadsheetDaysTo1970) * 864'000) / 10;
    return LogTime{seconds, seconds};
  }
  const double seconds = epoch_seconds(number);
  if (seconds > 1e9 && seconds < UINT32_MAX) return LogTime{seconds, seconds};
  return std::nullopt;
}

std::optional<LogTime> read_any_time(std::string_view cell) {
  if (const std::optional<double> number = parse_written(cell)) return read_counted_time(*number);
  const size_t colon = cell.find(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const bool has_date = colon > 2;
  // "06:11.8" is minutes and seconds: all that Excel shows, and saves, of a time with a fraction.
  if (!has_date && colon == cell.rfind(':') && cell.find_first_of(".,") != std::string_view::npos) {
    const auto minutes = parse_number(cell.substr(0, colon));
    const auto seconds = parse_written(cell.substr(colon + 1));
    if (!minutes || !seconds) return std::nullopt;
    return LogTime{*minutes * 60 + *seconds, *minutes * 60 + *seconds, 3600};
  }
  auto stamp = config::parse_timestamp(cell);
  if (!stamp) stamp = with_month_number(cell).and_then(config::parse_timestamp);
  if (!stamp) return std::nullopt;
  return LogTime{stamp->day_first.transform(to_seconds).value_or(NAN),
                 stamp->month_first.transform(to_seconds).value_or(NAN), has_date ? 0. : 86'400};
}

}  // namespace

bool split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells) {
  cells.clear();
  while (true) {
    while (line.starts_with(' ')) line.remove_prefix(1);
    size_t closed = 0;
    // A doubled quote closes one stretch and opens the next.
    while (closed < line.size() && line[closed] == '"') {
      closed = line.find('"', closed + 1) + 1;
      if (closed == 0) return false;
    }
    const size_t end = line.find(separator, closed);
    cells.push_back(strip(closed > 0 ? line.substr(1, closed - 2) : line.substr(0, end)));
    if (end == std::string_view::npos) return true;
    line.remove_prefix(end + 1);
  }
}

bool is_missing_cell(std::string_view cell) {
  if (cell.empty() || (cell.front() == '[' && cell.back() == ']')) return true;
  constexpr auto kWords = std::to_array<std::string_view>(
      {"n/a", "#n/a", "na", "nan", "null", "none", "-", "not supported", "unknown error", "err!"});
  return !is_digit(cell.front()) && std::ranges::any_of(kWords, [&](std::string_view word) {
    return word.size() == cell.size() && equal_ignoring_case(word, cell);
  });
}

std::optional<Percent> parse_percent(std::string_view cell) {
  if (is_missing_cell(cell)) return Percent{NAN, true};
  const auto [text, unit] = split_unit(cell);
  const std::optional<double> number = parse_written(text);
  if (!number || *number < 0 || *number > 100 || (!unit.empty() && unit != "%"))
    return std::nullopt;
  return Percent{*number, !unit.empty()};
}

std::optional<double> parse_memory_unit(std::string_view unit) {
  if (unit == "MiB") return 1;
  // Around cards, people write MB and GB for these too.
  const std::string name = lower(unit);
  if (name == "mib" || name == "mb") return 1;
  if (name == "gib" || name == "gb") return 0x1p10;
  if (name == "kib" || name == "kb") return 0x1p-10;
  if (name == "b" || name == "bytes") return 0x1p-20;
  return std::nullopt;
}

std::optional<double> parse_memory(std::string_view cell, char separator, double unit) {
  if (is_missing_cell(cell)) return NAN;
  const auto [text, own_unit] = split_unit(cell);
  const std::optional<double> factor = own_unit.empty() ? unit : parse_memory_unit(own_unit);
  if (!factor) return std::nullopt;
  // MiB are whole, so "20,146" and "20.146" are thousands of them.
  if (*factor <= 1 && !std::ranges::all_of(text, is_digit)) {
    if (const auto count = config::parse_count(text, separator)) {
      return static_cast<double>(*count) * *factor;
    }
  }
  const std::optional<double> number = parse_written(text);
  if (!number || *number < 0) return std::nullopt;
  return *number * *factor;
}

std::optional<LogTime> TimeReader::read(std::string_view cell) {
  // "2026/04/25 16:06:" and the seconds.
  constexpr size_t kMinute = 17;
  if (cell.size() > kMinute && cell[kMinute - 1] == ':' && !is_digit(cell[4])) {
    const std::optional<double> seconds = parse_number(cell.substr(kMinute));
    if (seconds && *seconds >= 0 && *seconds < 61) {
      if (!cell.starts_with(minute_) || minute_.empty()) {
        const std::optional<LogTime> time = read_any_time(cell.substr(0, kMinute - 1));
        if (!time || time->day_first != time->month_first) return read_any_time(cell);
        minute_ = cell.substr(0, kMinute);
        minute_seconds_ = time->day_first;
      }
      return LogTime{minute_seconds_ + *seconds, minute_seconds_ + *seconds};
    }
  }
  return read_any_time(cell);
}

}  // namespace rateio::plan::advise::sources
