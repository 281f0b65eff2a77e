// Tables as programs and spreadsheets save them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace rateio::config {

inline constexpr size_t kMostCsvColumns = 4096;

struct CsvRow {
  // Where it starts, from 1.
  size_t line = 0;
  // Without the quotes and the space around them.
  std::vector<std::string> cells;
};

// Reads what decode_text() gives, a row at a time. It finds the separator (comma, semicolon, tab or
// bar), and skips empty rows and lines that start with "#". A copy reads on from the same place.
class CsvReader {
 public:
  // `text` must outlive the reader.
  explicit CsvReader(std::string_view text);

  // False at the end. After an error, `row.line` says where it is.
  Result<bool> next(CsvRow& row);

  char separator() const { return separator_; }

 private:
  Result<> read_row(CsvRow& row);
  Result<std::string> read_cell();

  std::string_view rest_;
  size_t line_ = 1;
  char separator_ = ',';
};

// Rows that a spreadsheet has around its data: units under the header, and a total at the end.
bool looks_like_units(const CsvRow& row);
bool looks_like_total(const CsvRow& row);

// A column's name without its letter case, spaces and punctuation: "Time (ms)" is "timems".
std::string column_key(std::string_view name);

}  // namespace rateio::config
