#include "load/token_column.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/cell.h"
#include "load/scenario.h"

namespace rateio::load {
namespace {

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
  const std::optional<int64_t> count = config::parse_count(cell);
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
