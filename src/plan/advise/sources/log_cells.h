// The cells of an nvidia-smi log, as it writes them and as spreadsheets write them again.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::plan::advise::sources {

// Splits a line into cells without their quotes and spaces. False if a quote is left open.
bool split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells);

// Empty, "N/A", or any words in brackets, such as "[Not Supported]".
bool is_missing_cell(std::string_view cell);

struct Percent {
  // NaN where it is missing.
  double number = 0;
  // With none, a spreadsheet may have made 0.45 of 45%.
  bool has_sign = false;
};

std::optional<Percent> parse_percent(std::string_view cell);

// In MiB, or NaN where it is missing. `unit` is in MiB too, and counts where the cell has none.
std::optional<double> parse_memory(std::string_view cell, char separator, double unit);
// In MiB.
std::optional<double> parse_memory_unit(std::string_view unit);

struct LogTime {
  // Seconds by each order of day and month, or NaN where there is no such date.
  double day_first = 0;
  double month_first = 0;
  // For a clock with no date, the seconds after which it starts again.
  double cycle = 0;
};

// It remembers the last minute that it read, since most rows have the same.
class TimeReader {
 public:
  std::optional<LogTime> read(std::string_view cell);

 private:
  std::string minute_;
  double minute_seconds_ = 0;
};

}  // namespace rateio::plan::advise::sources
