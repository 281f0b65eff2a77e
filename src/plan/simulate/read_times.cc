#include "plan/simulate/read_times.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "config/cell.h"
#include "config/names.h"
#include "config/timestamp.h"

namespace rateio::plan::simulate {
namespace {

constexpr auto kTimeColumns =
    std::to_array<std::string_view>({"creation_time", "scheduled_time", "deletion_time"});
// The year 2223 in seconds since 1970, and early 1970 in milliseconds.
constexpr long double kLatestSecond = 8e9L;

// In the order in which they are tried. The first takes "3.600" for thousands in a file with
// semicolons, and "3,600" in any other; the third takes either mark in any file.
enum class Reading : uint8_t { kWhole, kDecimal, kGrouped, kDayFirst, kMonthFirst };

using Moments = std::vector<std::optional<Duration>>;

std::optional<Duration> parse_moment(const std::string& cell, Reading reading, char separator) {
  if (reading >= Reading::kDayFirst) {
    const config::Timestamp stamp = config::parse_timestamp(cell).value_or(config::Timestamp());
    return reading == Reading::kDayFirst ? stamp.day_first : stamp.month_first;
  }
  if (reading == Reading::kWhole && cell.contains(separator == ';' ? ',' : '.'))
    return std::nullopt;
  const long double seconds = reading == Reading::kDecimal
                                  ? config::parse_decimal(cell, separator).value_or(-1)
                                  : config::parse_count(cell, separator).value_or(-1);
  if (seconds < 0 || seconds > kLatestSecond) return std::nullopt;
  return Duration(std::llround(seconds * 1e9L));
}

// "26:30:00".
std::optional<Duration> parse_clock_span(std::string_view cell) {
  if (cell.size() < 7 || !cell.substr(cell.size() - 6).starts_with(':') ||
      cell[cell.size() - 3] != ':')
    return std::nullopt;
  const auto hours = config::parse_digits(cell.substr(0, cell.size() - 6));
  const auto minutes = config::parse_digits(cell.substr(cell.size() - 5, 2));
  const auto seconds = config::parse_digits(cell.substr(cell.size() - 2));
  if (!hours || *hours >= int64_t{24} * 365 || minutes.value_or(60) >= 60 ||
      seconds.value_or(60) >= 60)
    return std::nullopt;
  return std::chrono::seconds((*hours * 60 + *minutes) * 60 + *seconds);
}

// It stops before the first cell that cannot be read in this way.
Moments parse_moments(std::span<const std::string> cells, Reading reading, char separator) {
  Moments moments;
  for (const std::string& cell : cells) {
    const std::optional<Duration> moment = parse_moment(cell, reading, separator);
    if (!cell.empty() && (!moment || *moment < Duration::zero())) break;
    moments.push_back(moment);
  }
  return moments;
}

// The first whose distance from the first of all differs between the two.
std::optional<size_t> first_doubt(const Moments& one, const Moments& other) {
  for (size_t i = 0; i < one.size(); ++i) {
    if (one[i] && *one[i] - *one[0] != *other[i] - *other[0]) return i;
  }
  return std::nullopt;
}

}  // namespace

Result<std::optional<Duration>> read_span(const CsvTable& table, std::string_view column) {
  const std::string cell(table.cell(column));
  if (cell.empty()) return std::nullopt;
  for (const Reading reading : {Reading::kWhole, Reading::kDecimal, Reading::kGrouped}) {
    const std::optional<Duration> span = parse_moment(cell, reading, table.separator());
    if (span && *span <= kLongestDuration) return span;
  }
  if (const Result<Duration> span = parse_duration(cell)) return *span;
  if (const std::optional<Duration> span = parse_clock_span(cell)) return span;
  return table.refuse(
      column,
      "must be seconds, or a time such as 90min or 1:30:00, of at most a year, not " + quote(cell));
}

Result<> TimeReader::add(const CsvTable& table) {
  rows_.push_back({table.row(), RATEIO_TRY(read_span(table, "duration"))});
  for (const std::string_view column : kTimeColumns) cells_.emplace_back(table.cell(column));
  if (table.cell(kTimeColumns[0]).empty()) return table.refuse(kTimeColumns[0], "is empty");
  return {};
}

Result<std::vector<Life>> TimeReader::finish(const CsvTable& table) const {
  const auto refuse = [&](size_t cell, const std::string& why) {
    return table.refuse(rows_[cell / 3].number, kTimeColumns[cell % 3], quote(cells_[cell]) + why);
  };
  Moments moments;
  using enum Reading;
  for (const Reading reading : {kWhole, kDecimal, kGrouped, kDayFirst, kMonthFirst}) {
    Moments other = parse_moments(cells_, reading, table.separator());
    if (reading == kMonthFirst && other.size() == cells_.size() && moments.size() == other.size()) {
      if (const auto cell = first_doubt(moments, other)) {
        return refuse(*cell, " may have the day or the month first; write it as 2024-01-31");
      }
    }
    if (other.size() > moments.size()) moments = std::move(other);
  }
  if (moments.size() < cells_.size()) {
    return refuse(moments.size(),
                  " is not a time; write all as seconds, or all as 2024-01-31 13:45:10");
  }

  Duration first = Duration::max();
  for (size_t cell = 0; cell < moments.size(); cell += 3) first = std::min(first, *moments[cell]);
  const auto latest = std::ranges::max_element(moments);
  if (**latest - first > kLongestTrace) {
    return refuse(latest - moments.begin(), " is more than ten years after the first pod");
  }
  Duration last = **latest;
  for (size_t row = 0; row < rows_.size(); ++row) {
    last = std::max(last, *moments[3 * row] + rows_[row].run.value_or(Duration::zero()));
  }
  std::vector<Life> lives;
  for (size_t cell = 0; cell < moments.size(); cell += 3) {
    const Duration started = moments[cell + 1].value_or(*moments[cell]);
    const Duration ended = moments[cell + 2].value_or(last);
    if (started < *moments[cell]) return refuse(cell + 1, " is before the pod's creation");
    if (ended < started) return refuse(cell + 2, " is before the pod's start");
    lives.push_back({*moments[cell] - first, rows_[cell / 3].run.value_or(ended - started)});
  }
  return lives;
}

}  // namespace rateio::plan::simulate
