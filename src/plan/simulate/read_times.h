// When a file's pods arrive, and how long they run.
#pragma once

#include "base/units.h"
#include "plan/csv_table.h"

namespace rateio::plan::simulate {

inline constexpr Duration kLongestTrace = 10 * kLongestDuration;

struct Life {
  // From the first arrival.
  Duration arrival{0};
  Duration run{0};
};

// Seconds, or a number with its unit. None where the cell is empty.
Result<std::optional<Duration>> read_span(const CsvTable& table, std::string_view column);

// One cell does not say whether 01/02 is in January, so it reads the times once it has them all.
class TimeReader {
 public:
  // From the table's row.
  Result<> add(const CsvTable& table);
  // A pod with no end runs until the last of the others has ended.
  Result<std::vector<Life>> finish(const CsvTable& table) const;

 private:
  struct Row {
    size_t number = 0;
    std::optional<Duration> run;
  };

  std::vector<Row> rows_;
  // Of each row, its creation, scheduling and deletion.
  std::vector<std::string> cells_;
};

}  // namespace rateio::plan::simulate
