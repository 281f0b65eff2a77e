#include "load/token_column.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "config/names.h"
#include "load/scenario.h"

namespace rateio::load {
namespace {

// What follows the first digits of a number that is written in groups: ",024" or ".048.576".
bool is_groups(std::string_view rest, std::string_view mark) {
  for (; rest.starts_with(mark); rest.remove_prefix(mark.size() + 3)) {
    const std::string_view group = rest.substr(mark.size(), 3);
    if (group.size() < 3 || !config::parse_digits(group)) return false;
  }
  return rest.empty();
}

// As a spreadsheet writes it: "4.808E+03".
std::optional<int64_t> parse_scientific(std::string_view cell) {
  double number = 0;
  const auto [end, error] = std::from_chars(cell.begin(), cell.end(), number);
  const bool is_count = number >= 0 && number <= kMostTokens && number == std::round(number);
  if (error != std::errc() || end != cell.end() || !is_count) return std::nullopt;
  return static_cast<int64_t>(number);
}

// A count is whole, so a mark before three digits parts thousands, and one before zeros is a point.
// Only "2.000" can be either.
std::optional<int64_t> parse_count(std::string_view cell) {
  if (cell.contains('e') || cell.contains('E')) return parse_scientific(cell);
  const std::string_view head = cell.substr(0, cell.find_first_not_of("0123456789"));
  const std::string_view rest = cell.substr(head.size());
  if (rest == ".000" || head.empty()) return std::nullopt;
  if (rest.size() > 1 && rest != ",000" && (rest[0] == '.' || rest[0] == ',') &&
      rest.find_first_not_of('0', 1) == std::string_view::npos) {
    return config::parse_digits(head);
  }
  const bool may_group = rest.empty() || (head.size() <= 3 && head.front() != '0');
  for (const std::string_view mark : {",", ".", " ", "'", "_", "\u00A0", "\u202F", "\u2019"}) {
    if (!may_group || !is_groups(rest, mark)) continue;
    std::string digits(cell);
    std::erase_if(digits, [](char c) { return c < '0' || c > '9'; });
    return config::parse_digits(digits);
  }
  return std::nullopt;
}

// Without a unit in brackets, as in "Prompt length (tokens)".
std::string bare_key(std::string_view name) {
  return config::column_key(name.substr(0, name.find_first_of("([")));
}

}  // namespace

bool is_token_column(std::string_view name) {
  return std::ranges::contains(kPromptColumns, bare_key(name)) ||
         std::ranges::contains(kOutputColumns, bare_key(name));
}

TokenColumnReader::TokenColumnReader(std::string_view file, std::span<const std::string> header,
                                     std::string_view chosen,
                                     std::span<const std::string_view> usual)
    : file_(file), width_(header.size()) {
  const std::string chosen_key = config::column_key(chosen);
  const std::array<std::string_view, 1> only{chosen_key};
  for (const std::string_view key : chosen.empty() ? usual : only) {
    const auto found = std::ranges::find_if(header, [&](const std::string& name) {
      return config::column_key(name) == key || bare_key(name) == key;
    });
    if (found == header.end()) continue;
    place_ = static_cast<size_t>(found - header.begin());
    name_ = *found;
    return;
  }
  if (!chosen.empty()) read_.fault = fmt::format("{}: has no column {}", file, quote(chosen));
}

void TokenColumnReader::add(const config::CsvRow& row) {
  if (!place_ || !read_.fault.empty()) return;
  const std::string_view cell =
      *place_ < row.cells.size() ? row.cells[*place_] : std::string_view();
  const std::optional<int64_t> count = parse_count(cell);
  // As where 1,024 has no quotes, which moves every later cell.
  if (row.cells.size() > width_ && !row.cells[width_].empty()) {
    read_.fault = fmt::format("{}:{}: has more cells than the header", file_, row.line);
  } else if (!count || *count > kMostTokens) {
    read_.fault = fmt::format("{}:{}: {} in column {} must be a whole number from 0 to {}", file_,
                              row.line, quote(cell), quote(name_), kMostTokens);
  } else {
    read_.counts.push_back(static_cast<uint32_t>(std::max<int64_t>(*count, 1)));
  }
}

TokenColumn TokenColumnReader::finish(std::span<const size_t> order) const {
  TokenColumn column{.fault = read_.fault};
  if (!place_ || !read_.fault.empty()) return column;
  column.counts.reserve(order.size());
  for (const size_t row : order) column.counts.push_back(read_.counts[row]);
  return column;
}

}  // namespace rateio::load
