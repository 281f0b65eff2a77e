// A table whose columns go by name, as people save it: with title rows, a row of units, a total,
// and the columns in any order and letter case.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/csv.h"

namespace rateio::plan {

inline constexpr size_t kMostTitleRows = 50;

struct Column {
  std::string_view name;
  bool is_required = false;
  // What the file may call it, from the most telling, where that is not just `name`.
  std::vector<std::string_view> headings;
  // Its reader finds the unit in heading(), so none is refused here.
  bool has_any_unit = false;
};

// Every error starts with the file, and names the row and the column where it has them. A row is
// counted as an editor counts lines.
class CsvTable {
 public:
  // `text` and the columns' names must outlive the table.
  static Result<CsvTable> open(std::string_view text, std::string file,
                               std::span<const Column> columns);

  bool has(std::string_view column) const { return find(column) != nullptr; }
  // False after the last row.
  Result<bool> next();
  size_t row() const { return row_.line; }
  char separator() const { return reader_.separator(); }

  // Of a column that it has: as the file words it, and then any unit from the row below.
  const std::string& heading(std::string_view column) const { return find(column)->heading; }
  // Empty where the file lacks the column, or the cell says "N/A" or the like.
  std::string_view cell(std::string_view column) const;
  // One short line of text. It is empty only if the column is not required.
  Result<std::string> name(std::string_view column) const;
  // An empty cell is zero, unless the column is required.
  Result<uint32_t> count(std::string_view column, uint32_t most) const;
  // The parts of a cell between bars, commas or semicolons.
  std::vector<std::string> list(std::string_view column) const;

  std::unexpected<Error> refuse(std::string_view why) const;
  std::unexpected<Error> refuse(std::string_view column, std::string_view why) const {
    return refuse(row(), column, why);
  }
  std::unexpected<Error> refuse(size_t row, std::string_view column, std::string_view why) const;

  // Of what it has passed over that may have been meant as data.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Found {
    std::string_view name;
    size_t place = 0;
    bool is_required = false;
    bool has_any_unit = false;
    std::string heading;
  };

  CsvTable(std::string_view text, std::string file) : reader_(text), file_(std::move(file)) {}

  const Found* find(std::string_view column) const;
  Result<> check_header(std::span<const Column> columns);
  // Of the row at hand, which has nothing else.
  Result<> check_units() const;
  bool is_units_row() const;
  bool is_last_row() const;

  config::CsvReader reader_;
  std::string file_;
  std::vector<std::string> header_;
  std::vector<Found> found_;
  config::CsvRow row_;
  bool is_first_ = true;
  std::vector<std::string> warnings_;
};

}  // namespace rateio::plan
