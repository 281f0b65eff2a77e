#include "config/csv.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace rateio::config {
namespace {

// Enough to outvote a title.
constexpr size_t kSampleRows = 50;

// Also of the no-break spaces that come with text pasted from a page.
std::string_view trim_cell(std::string_view cell) {
  constexpr std::string_view kNoBreak = "\xC2\xA0";
  cell = trim(cell);
  while (cell.starts_with(kNoBreak)) cell = trim(cell.substr(kNoBreak.size()));
  while (cell.ends_with(kNoBreak)) cell = trim(cell.substr(0, cell.size() - kNoBreak.size()));
  return cell;
}

}  // namespace

CsvReader::CsvReader(std::string_view text) : rest_(text) {
  // Excel's way to name the separator.
  if (equal_ignoring_case(text.substr(0, 4), "sep=") && text.find('\n') == 5) {
    separator_ = text[4];
    rest_.remove_prefix(6);
    ++line_;
    return;
  }
  // The separator is the one that splits the most rows. A comma loses a tie, since it may be a
  // decimal mark.
  size_t most = 0;
  char best = ',';
  for (const char candidate : {'\t', ';', '|', ','}) {
    CsvReader trial = *this;
    trial.separator_ = candidate;
    size_t split = 0;
    CsvRow row;
    for (size_t i = 0; i < kSampleRows && trial.next(row).value_or(false); ++i) {
      split += row.cells.size() > 1 ? 1 : 0;
    }
    if (split > most) {
      most = split;
      best = candidate;
    }
  }
  separator_ = best;
}

Result<std::string> CsvReader::read_cell() {
  std::string cell;
  if (const size_t start = rest_.find_first_not_of(' ');
      start != std::string_view::npos && rest_[start] == '"') {
    rest_.remove_prefix(start);
    // A doubled quote closes one stretch and opens the next.
    for (bool first = true; rest_.starts_with('"'); first = false) {
      const size_t end = rest_.find('"', 1);
      if (end == std::string_view::npos) return fail(Code::kInvalid, "a quote is never closed");
      cell += first ? rest_.substr(1, end - 1) : rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
    }
    line_ += static_cast<size_t>(std::ranges::count(cell, '\n'));
  }
  const auto* end =
      std::ranges::find_if(rest_, [&](char c) { return c == separator_ || c == '\n'; });
  cell.append(rest_.begin(), end);
  rest_ = {end, rest_.end()};
  return std::string(trim_cell(cell));
}

Result<> CsvReader::read_row(CsvRow& row) {
  row.line = line_;
  row.cells.clear();
  if (rest_.starts_with('#')) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  while (true) {
    if (row.cells.size() == kMostCsvColumns) {
      return fail(Code::kInvalid, "has more than the limit of {} columns", kMostCsvColumns);
    }
    row.cells.push_back(RATEIO_TRY(read_cell()));
    if (rest_.empty()) return {};
    const char end = rest_.front();
    rest_.remove_prefix(1);
    if (end == '\n') break;
  }
  ++line_;
  return {};
}

Result<bool> CsvReader::next(CsvRow& row) {
  while (!rest_.empty()) {
    RATEIO_TRY(read_row(row));
    if (!std::ranges::all_of(row.cells, &std::string::empty)) return true;
  }
  return false;
}

bool looks_like_units(const CsvRow& row) {
  return row.cells.size() > 1 && std::ranges::all_of(row.cells, [](const std::string& cell) {
           return cell.find_first_of("0123456789") == std::string::npos;
         });
}

bool looks_like_total(const CsvRow& row) {
  const std::string key = column_key(row.cells.front());
  return key == "total" || key == "totals" || key == "grandtotal" || key == "sum";
}

std::string column_key(std::string_view name) {
  std::string key = lower(name);
  std::erase_if(key, [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0; });
  return key;
}

}  // namespace rateio::config
