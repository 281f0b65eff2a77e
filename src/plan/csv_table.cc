#include "plan/csv_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "config/cell.h"
#include "config/names.h"

namespace rateio::plan {
namespace {

// No column is counted in any of these, so its values would be misread.
bool is_foreign_unit(std::string_view unit) {
  constexpr auto kUnits = std::to_array<std::string_view>(
      {"core", "cores", "cpu", "cpus",         "vcpu", "vcpus", "b",       "bytes", "kb",
       "kib",  "ki",    "g",   "gb",           "gib",  "gi",    "tb",      "tib",   "percent",
       "ns",   "us",    "ms",  "milliseconds", "min",  "mins",  "minutes", "h",     "hr",
       "hrs",  "hours", "d",   "days"});
  return unit.contains('%') || std::ranges::contains(kUnits, config::column_key(unit));
}

// A unit in brackets may belong to the name, as in "Memory (MiB)", or repeat it.
bool is_headed(std::string_view cell, std::string_view heading) {
  const std::string key = config::column_key(heading);
  return config::column_key(cell) == key ||
         config::column_key(cell.substr(0, cell.find_first_of("(["))) == key;
}

std::optional<size_t> place_of(const Column& column, std::span<const std::string> header) {
  const std::vector own{column.name};
  for (const std::string_view heading : column.headings.empty() ? own : column.headings) {
    const auto found = std::ranges::find_if(
        header, [&](const std::string& cell) { return is_headed(cell, heading); });
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
}

bool says_nothing(std::string_view cell) {
  return cell == "-" || cell == "NA" || equal_ignoring_case(cell, "n/a") ||
         equal_ignoring_case(cell, "nan") || equal_ignoring_case(cell, "null") ||
         equal_ignoring_case(cell, "none");
}

}  // namespace

Result<CsvTable> CsvTable::open(std::string_view text, std::string file,
                                std::span<const Column> columns) {
  CsvTable table(text, std::move(file));
  config::CsvReader reader = table.reader_;
  config::CsvRow row;
  // The header is the row that names the most columns.
  for (size_t i = 0; i <= kMostTitleRows && reader.next(row).value_or(false); ++i) {
    std::vector<Found> found;
    for (const Column& column : columns) {
      if (const auto place = place_of(column, row.cells)) {
        found.push_back(
            {column.name, *place, column.is_required, column.has_any_unit, row.cells[*place]});
      }
    }
    if (found.size() <= table.found_.size()) continue;
    table.found_ = std::move(found);
    table.header_ = row.cells;
    table.row_ = row;
    table.reader_ = reader;
  }
  RATEIO_TRY(table.check_header(columns));
  for (std::string& cell : table.row_.cells) cell.erase(0, cell.find_first_of("(["));
  RATEIO_TRY(table.check_units());
  return table;
}

Result<> CsvTable::check_header(std::span<const Column> columns) {
  std::vector<std::string_view> missing;
  std::vector<std::string_view> absent;
  for (const Column& column : columns) {
    if (has(column.name)) continue;
    (column.is_required ? missing : absent)
        .push_back(column.headings.empty() ? column.name : column.headings.front());
  }
  if (found_.empty()) {
    return fail(Code::kInvalid, "{}: has no header with the columns {}", file_,
                printable(fmt::to_string(fmt::join(missing, ", "))));
  }
  if (!missing.empty()) {
    return refuse(fmt::format("the header lacks the column{} {}", missing.size() > 1 ? "s" : "",
                              printable(fmt::to_string(fmt::join(missing, ", ")))));
  }
  for (size_t i = 0; i < header_.size(); ++i) {
    if (std::ranges::contains(found_, i, &Found::place)) continue;
    for (const Found& found : found_) {
      if (config::column_key(header_[i]) == config::column_key(header_[found.place])) {
        return refuse(found.name, "is there twice");
      }
    }
    if (const std::string hint = config::suggestion(header_[i], absent); !hint.empty()) {
      warnings_.push_back(
          fmt::format("{}: column {} is not read{}", file_, quote(header_[i]), hint));
    }
  }
  return {};
}

Result<> CsvTable::check_units() const {
  for (const Found& found : found_) {
    if (found.has_any_unit) continue;
    if (const std::string_view unit = cell(found.name); is_foreign_unit(unit)) {
      return refuse(found.name, fmt::format("cannot be in {}; sizes are in MiB, CPU and parts of a "
                                            "card in thousandths, and times in seconds",
                                            quote(unit)));
    }
  }
  return {};
}

// A first row with no digit might also be one with a name and bad values.
bool CsvTable::is_units_row() const {
  const auto is_unit = [](const std::string& cell) {
    constexpr auto kUnits = std::to_array<std::string_view>(
        {"m", "milli", "millicores", "mcpu", "mib", "mb", "count", "cards", "s", "seconds"});
    return is_foreign_unit(cell) || cell.starts_with('(') || cell.starts_with('[') ||
           std::ranges::contains(kUnits, config::column_key(cell));
  };
  return config::looks_like_units(row_) &&
         (row_.cells.front().empty() || std::ranges::any_of(row_.cells, is_unit));
}

bool CsvTable::is_last_row() const {
  config::CsvRow row;
  return !config::CsvReader(reader_).next(row).value_or(true);
}

Result<bool> CsvTable::next() {
  while (true) {
    const Result<bool> more = reader_.next(row_);
    if (!more) return refuse(more.error().message);
    if (!*more) return false;
    // As where two files were joined.
    if (row_.cells == header_) continue;
    if (std::exchange(is_first_, false) && is_units_row()) {
      RATEIO_TRY(check_units());
      for (Found& found : found_) found.heading.append(" ").append(cell(found.name));
      continue;
    }
    if (config::looks_like_total(row_) && is_last_row()) {
      warnings_.push_back(fmt::format("{}: row {} is taken for a total", file_, row()));
      return false;
    }
    while (row_.cells.back().empty()) row_.cells.pop_back();
    // As where 1,024 has no quotes, which moves every later cell.
    if (row_.cells.size() > header_.size()) return refuse("has more cells than the header");
    return true;
  }
}

const CsvTable::Found* CsvTable::find(std::string_view column) const {
  const auto found = std::ranges::find(found_, column, &Found::name);
  return found == found_.end() ? nullptr : &*found;
}

std::string_view CsvTable::cell(std::string_view column) const {
  const Found* found = find(column);
  if (!found || found->place >= row_.cells.size()) return {};
  const std::string_view text = row_.cells[found->place];
  return !found->is_required && says_nothing(text) ? std::string_view() : text;
}

Result<std::string> CsvTable::name(std::string_view column) const {
  const std::string_view text = cell(column);
  if (text.empty() && has(column) && find(column)->is_required) return refuse(column, "is empty");
  // As it is shown and written again, where a stray byte takes four.
  if (printable(text).size() > config::kLongestName) {
    return refuse(column,
                  fmt::format("is longer than the limit of {} bytes", config::kLongestName));
  }
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    return refuse(column, quote(text) + " has a line break or a control character");
  }
  return std::string(text);
}

Result<uint32_t> CsvTable::count(std::string_view column, uint32_t most) const {
  const std::string_view text = cell(column);
  if (text.empty() && !(has(column) && find(column)->is_required)) return 0;
  const std::optional<int64_t> value = config::parse_count(text, separator());
  if (value && std::cmp_less_equal(*value, most)) return static_cast<uint32_t>(*value);
  return refuse(column, fmt::format("must be a whole number from 0 to {}, not {}", most,
                                    text.empty() ? "empty" : quote(text)));
}

std::vector<std::string> CsvTable::list(std::string_view column) const {
  std::vector<std::string> parts;
  for (std::string_view rest = cell(column); !rest.empty();) {
    const size_t end = std::min(rest.find_first_of("|,;"), rest.size());
    if (const auto part = trim(rest.substr(0, end)); !part.empty()) parts.emplace_back(part);
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return parts;
}

std::unexpected<Error> CsvTable::refuse(std::string_view why) const {
  return fail(Code::kInvalid, "{}: row {}: {}", file_, row(), why);
}

std::unexpected<Error> CsvTable::refuse(size_t row, std::string_view column,
                                        std::string_view why) const {
  const Found* found = find(column);
  return fail(Code::kInvalid, "{}: row {}, column {}: {}", file_, row,
              quote(found ? header_[found->place] : column), why);
}

}  // namespace rateio::plan
