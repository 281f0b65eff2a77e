// The values in a table's cells, as spreadsheets write and read them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rateio::config {

// A count is whole, so a mark before three digits parts thousands, and one before zeros is a point.
// Only "2.000" can be either, and it is refused unless the file's `separator` is a semicolon.
std::optional<int64_t> parse_count(std::string_view cell, char separator = ',');

// Finite. A comma is the decimal mark wherever it is not the `separator`.
std::optional<long double> parse_decimal(std::string text, char separator);

// Someone's text as a cell that no spreadsheet runs as a formula.
std::string csv_text(std::string_view text);

}  // namespace rateio::config
