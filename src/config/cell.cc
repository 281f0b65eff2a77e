#include "config/cell.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/number.h"
#include "base/text.h"
#include "config/names.h"

namespace rateio::config {
namespace {

// What follows the first digits of a number that is written in groups: ",024" or ".048.576".
bool is_groups(std::string_view rest, std::string_view mark) {
  for (; rest.starts_with(mark); rest.remove_prefix(mark.size() + 3)) {
    const std::string_view group = rest.substr(mark.size(), 3);
    if (group.size() < 3 || !parse_digits(group)) return false;
  }
  return rest.empty();
}

// As a spreadsheet writes it: "4.808E+03".
std::optional<int64_t> parse_scientific(std::string_view cell) {
  const double number = parse_finite<double>(cell).value_or(-1);
  if (number < 0 || number > 0x1p53 || number != std::round(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace

std::optional<int64_t> parse_count(std::string_view cell, char separator) {
  if (cell.contains('e') || cell.contains('E')) return parse_scientific(cell);
  const std::string_view head = cell.substr(0, cell.find_first_not_of("0123456789"));
  const std::string_view rest = cell.substr(head.size());
  if ((rest == ".000" && separator != ';') || head.empty()) return std::nullopt;
  if (rest.size() > 1 && rest.substr(1) != "000" && (rest[0] == '.' || rest[0] == ',') &&
      rest.find_first_not_of('0', 1) == std::string_view::npos) {
    return parse_digits(head);
  }
  const bool may_group = rest.empty() || (head.size() <= 3 && head.front() != '0');
  for (const std::string_view mark : {",", ".", " ", "'", "_", "\u00A0", "\u202F", "\u2019"}) {
    if (!may_group || !is_groups(rest, mark)) continue;
    std::string digits(cell);
    std::erase_if(digits, [](char c) { return c < '0' || c > '9'; });
    return parse_digits(digits);
  }
  return std::nullopt;
}

std::optional<long double> parse_decimal(std::string text, char separator) {
  if (separator != ',' && !text.contains('.')) std::ranges::replace(text, ',', '.');
  return parse_finite<long double>(text);
}

// A spreadsheet runs a cell that starts with one of these, quoted or not.
std::string csv_text(std::string_view text) {
  constexpr auto kFormulas =
      std::to_array<std::string_view>({"=", "+", "-", "@", "＝", "＋", "－", "＠"});
  const bool is_formula = std::ranges::any_of(
      kFormulas, [&](std::string_view sign) { return trim(text).starts_with(sign); });
  std::string cell = is_formula ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell.find_first_of("\",; '") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace rateio::config
