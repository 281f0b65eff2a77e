#include "load/trace.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "config/cell.h"
#include "config/csv.h"
#include "config/text_file.h"
#include "config/timestamp.h"
#include "load/token_column.h"

namespace rateio::load {
namespace {

using config::CsvReader;
using config::CsvRow;

constexpr size_t kMostTitleRows = 50;

// From the most telling.
constexpr auto kTimeNames = std::to_array<std::string_view>(
    {"timestamp", "arrivaltime", "arrival", "datetime", "time", "starttime", "offset", "ts", ""});

struct Unit {
  std::string_view name;
  long double seconds;
};

constexpr auto kUnits = std::to_array<Unit>({{"s", 1},
                                             {"sec", 1},
                                             {"seconds", 1},
                                             {"ms", 1e-3L},
                                             {"milliseconds", 1e-3L},
                                             {"us", 1e-6L},
                                             {"µs", 1e-6L},
                                             {"microseconds", 1e-6L},
                                             {"ns", 1e-9L},
                                             {"nanoseconds", 1e-9L}});

struct Layout {
  // At the first row of data.
  CsvReader reader;
  size_t column = 0;
  // Of a plain number, where the column's name says.
  std::optional<long double> unit;
  // Empty where the file has none.
  std::vector<std::string> header;
};

// The unit that a column's name ends in, as a word of its own: "sent_ms", "Time (ms)".
std::optional<long double> unit_in(std::string_view name) {
  const std::string key = config::column_key(name.substr(name.find_last_of("_ ([/-") + 1));
  const auto* unit = std::ranges::find(kUnits, key, &Unit::name);
  return unit == kUnits.end() ? std::nullopt : std::optional(unit->seconds);
}

std::optional<Layout> match_header(const CsvRow& row, const CsvReader& after,
                                   std::string_view wanted) {
  for (size_t i = 0; i < row.cells.size(); ++i) {
    const std::string key = config::column_key(row.cells[i]);
    if (!key.starts_with(wanted) || key.empty()) continue;
    const auto* unit = std::ranges::find(kUnits, key.substr(wanted.size()), &Unit::name);
    if (unit != kUnits.end()) return Layout{after, i, unit->seconds, row.cells};
    if (key == wanted || key == std::string(wanted) + "utc") {
      return Layout{after, i, unit_in(row.cells[i]), row.cells};
    }
  }
  return std::nullopt;
}

Result<Layout> find_layout(std::string_view text, std::string_view column) {
  const std::string chosen = config::column_key(column);
  const std::array<std::string_view, 1> only{chosen};
  const auto names = column.empty() ? std::span<const std::string_view>(kTimeNames) : only;
  const CsvReader start(text);
  CsvRow row;
  for (const std::string_view name : names) {
    CsvReader reader = start;
    for (size_t i = 0; i < kMostTitleRows && reader.next(row).value_or(false); ++i) {
      if (auto layout = match_header(row, reader, name)) return *layout;
    }
  }
  if (!column.empty()) return fail(Code::kInvalid, "has no column {}", quote(column));

  // With no name to go by, only a lone column of numbers or a first column of dates is plain.
  std::optional<long double> unit;
  std::vector<std::string> header;
  CsvReader reader = start;
  for (size_t i = 0; i < kMostTitleRows; ++i) {
    const CsvReader before = reader;
    if (!reader.next(row).value_or(false)) break;
    if (config::parse_timestamp(row.cells[0]) ||
        (row.cells.size() == 1 && config::parse_decimal(row.cells[0], reader.separator()))) {
      return Layout{before, 0, unit, header};
    }
    unit = unit_in(row.cells[0]);
    if (header.size() < 2 || !config::looks_like_units(row) ||
        std::ranges::any_of(row.cells, is_token_column)) {
      header = row.cells;
    }
  }
  return fail(Code::kInvalid,
              R"(has no column of times; call it "timestamp", or name it with the key "column")");
}

// Times since 1970 give their unit away by their size.
long double guess_unit(long double number) {
  if (number > 1e17L) return 1e-9L;
  if (number > 1e14L) return 1e-6L;
  return number > 1e11L ? 1e-3L : 1;
}

// Each row's time in seconds, read both ways in case its date may have the day or the month first.
class Times {
 public:
  explicit Times(const Layout& layout)
      : unit_(layout.unit), separator_(layout.reader.separator()) {}

  void set_unit(std::optional<long double> unit) {
    if (unit) unit_ = unit;
  }

  bool add(const std::string& cell) {
    if (const auto number = config::parse_decimal(cell, separator_)) {
      if (!unit_) unit_ = guess_unit(*number);
      day_first_.push_back(*number * *unit_);
      month_first_.push_back(day_first_.back());
    } else if (const auto stamp = config::parse_timestamp(cell)) {
      if (stamp->day_first) day_first_.push_back(seconds_of(*stamp->day_first));
      if (stamp->month_first) month_first_.push_back(seconds_of(*stamp->month_first));
    } else {
      return false;
    }
    ++count_;
    return true;
  }

  Result<Trace> finish() {
    if (count_ < 2) return fail(Code::kInvalid, "has fewer than two requests");
    const bool by_day = day_first_.size() == count_;
    const bool by_month = month_first_.size() == count_;
    if (by_day != by_month) return from_zero(by_day ? day_first_ : month_first_);
    Result<Trace> trace = by_day ? from_zero(day_first_) : Trace();
    if (!by_day || (trace && day_first_ != month_first_ && !same_gaps())) {
      return fail(Code::kInvalid,
                  "its dates may have the day or the month first; write them as 2024-01-31");
    }
    return trace;
  }

  // After finish(), the row that each of its times came from.
  const std::vector<size_t>& order() const { return order_; }

 private:
  static long double seconds_of(Duration time) {
    return static_cast<long double>(time.count()) * 1e-9L;
  }

  bool same_gaps() {
    std::ranges::sort(month_first_);
    return std::abs((day_first_.back() - day_first_.front()) -
                    (month_first_.back() - month_first_.front())) < 1;
  }

  Result<Trace> from_zero(std::vector<long double>& seconds) {
    order_.resize(seconds.size());
    std::ranges::iota(order_, size_t{0});
    std::ranges::sort(order_, {}, [&](size_t row) { return std::pair(seconds[row], row); });
    std::ranges::sort(seconds);
    if (seconds.back() - seconds.front() > to_seconds(kLongestDuration)) {
      return fail(Code::kInvalid, "spans more than a year; check the unit of its times");
    }
    Trace trace;
    trace.reserve(seconds.size());
    for (const long double time : seconds) {
      trace.emplace_back(std::llround((time - seconds.front()) * 1e9L));
    }
    if (trace.back() == Duration::zero()) return fail(Code::kInvalid, "all its times are the same");
    return trace;
  }

  std::optional<long double> unit_;
  char separator_;
  size_t count_ = 0;
  std::vector<long double> day_first_;
  std::vector<long double> month_first_;
  std::vector<size_t> order_;
};

}  // namespace

Result<Recording> parse_trace(std::string_view text, std::string_view name,
                              const TraceColumns& columns) {
  Result<Layout> layout = find_layout(text, columns.time);
  if (!layout) return fail(Code::kInvalid, "{}: {}", name, layout.error().message);
  Times times(*layout);
  TokenColumnReader prompts(name, layout->header, columns.prompt_tokens, kPromptColumns);
  TokenColumnReader outputs(name, layout->header, columns.output_tokens, kOutputColumns);
  CsvRow row;
  for (bool first = true;; first = false) {
    const Result<bool> more = layout->reader.next(row);
    if (!more) return fail(Code::kInvalid, "{}:{}: {}", name, row.line, more.error().message);
    if (!*more) break;
    if (config::looks_like_total(row)) continue;
    const bool is_units = first && config::looks_like_units(row);
    if (!is_units) {
      prompts.add(row);
      outputs.add(row);
    }
    row.cells.resize(layout->column + 1);
    if (is_units) {
      times.set_unit(unit_in(row.cells.back()));
      continue;
    }
    if (!times.add(row.cells.back())) {
      return fail(Code::kInvalid,
                  "{}:{}: {} is not a time; write seconds, such as 1.25, or 2024-01-31 13:45:10.25",
                  name, row.line, quote(row.cells.back()));
    }
  }
  Result<Trace> trace = times.finish();
  if (!trace) return fail(Code::kInvalid, "{}: {}", name, trace.error().message);
  return Recording{std::move(*trace), prompts.finish(times.order()), outputs.finish(times.order())};
}

Result<Recording> read_trace(const std::filesystem::path& path, const TraceColumns& columns) {
  const std::string text = RATEIO_TRY(config::read_text_file(path, kLargestTraceFile));
  return parse_trace(text, printable(path.string()), columns);
}

}  // namespace rateio::load
