#include "plan/advise/sources/log_columns.h"

#include <algorithm>
#include <cmath>

#include "config/csv.h"
#include "plan/advise/sources/log_cells.h"
#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {
namespace {

constexpr auto kHeadings = std::to_array<std::pair<std::string_view, Field>>({
    {"timestamp", Field::kTime},
    {"time", Field::kTime},
    {"datetime", Field::kTime},
    {"hostname", Field::kHost},
    {"host", Field::kHost},
    {"node", Field::kHost},
    {"uuid", Field::kUuid},
    {"gpuuuid", Field::kUuid},
    {"index", Field::kIndex},
    {"gpuindex", Field::kIndex},
    {"gpu", Field::kIndex},
    {"pcibusid", Field::kBus},
    {"gpubusid", Field::kBus},
    {"serial", Field::kSerial},
    {"gpuserial", Field::kSerial},
    {"name", Field::kProduct},
    {"gpuname", Field::kProduct},
    {"count", Field::kCount},
    {"migmodecurrent", Field::kMigMode},
    {"utilizationgpu", Field::kCompute},
    {"gpuutilization", Field::kCompute},
    {"memoryused", Field::kUsed},
    {"memoryfree", Field::kFree},
    {"memoryreserved", Field::kReserved},
    {"memorytotal", Field::kTotal},
});

// What a column's cells look like.
struct Look {
  std::string example;
  double least = INFINITY;
  double most = 0;
};

Look look_at(const std::vector<std::vector<std::string>>& rows, size_t column) {
  Look look;
  for (const std::vector<std::string>& row : rows) {
    if (column >= row.size() || is_missing_cell(row[column])) continue;
    look.example = row[column];
    if (const auto number =
            parse_number(look.example.substr(0, look.example.find_first_of(" %")))) {
      look.least = std::min(look.least, *number);
      look.most = std::max(look.most, *number);
    }
  }
  return look;
}

// An index goes 0, 1, 2, 0, 1, 2.
bool counts_cards(const std::vector<std::vector<std::string>>& rows, size_t column, double most) {
  const size_t cards = most < 64 ? static_cast<size_t>(most) + 1 : 1;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (column >= rows[row].size() || rows[row][column] != std::to_string(row % cards))
      return false;
  }
  return cards > 1;
}

std::string_view name_by_form(const std::string& cell) {
  if (cell.starts_with("GPU-")) return "uuid";
  if (std::ranges::count(cell, ':') == 2 && cell.starts_with("0000")) return "pci.bus_id";
  if (cell.contains(':') && TimeReader().read(cell)) return "timestamp";
  if (cell.ends_with(" W")) return "power.draw";
  for (const std::string_view word : {"NVIDIA", "Tesla", "GeForce", "Quadro", "GRID", "A100"}) {
    if (cell.contains(word)) return "name";
  }
  return "-";
}

// The largest is the total if it never changes. People put used before free.
void name_memory(std::vector<size_t> columns, const std::vector<Look>& looks,
                 std::vector<std::string_view>& names) {
  const auto largest =
      std::ranges::max_element(columns, {}, [&](size_t column) { return looks[column].most; });
  if (columns.size() > 1 && looks[*largest].least == looks[*largest].most) {
    names[*largest] = "memory.total";
    columns.erase(largest);
  }
  if (!columns.empty()) names[columns[0]] = "memory.used";
  if (columns.size() > 1) names[columns[1]] = "memory.free";
}

}  // namespace

Layout read_header(std::span<const std::string_view> names) {
  Layout layout{.columns = names.size()};
  for (size_t column = 0; column < names.size(); ++column) {
    const size_t bracket = std::min(names[column].find_first_of("[("), names[column].size());
    std::string key = config::column_key(names[column].substr(0, bracket));
    std::string unit = config::column_key(names[column].substr(bracket));
    for (const std::string_view ending : {"mib", "gib", "mb", "gb"}) {
      if (!key.ends_with(ending)) continue;
      unit = ending;
      key.erase(key.size() - ending.size());
    }
    const auto* heading =
        std::ranges::find(kHeadings, key, &decltype(kHeadings)::value_type::first);
    if (heading == kHeadings.end() || layout.has(heading->second)) continue;
    layout.places[static_cast<size_t>(heading->second)] = column;
    layout.units[static_cast<size_t>(heading->second)] = parse_memory_unit(unit).value_or(1);
  }
  return layout;
}

std::string guess_columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<Look> looks;
  std::vector<std::string_view> names;
  std::vector<size_t> percents;
  std::vector<size_t> memory;
  const auto has_unit = [](const std::string& cell) { return cell.ends_with("MiB"); };
  const bool has_units = std::ranges::any_of(rows.front(), has_unit);
  for (size_t column = 0; column < rows.front().size(); ++column) {
    const Look& look = looks.emplace_back(look_at(rows, column));
    names.push_back(name_by_form(look.example));
    const bool is_whole = !look.example.empty() && std::ranges::all_of(look.example, [](char c) {
      return c >= '0' && c <= '9';
    });
    if (is_whole && counts_cards(rows, column, look.most)) {
      names.back() = "index";
    } else if (look.example.ends_with('%') || (!has_units && is_whole && look.most <= 100)) {
      percents.push_back(column);
    } else if (has_unit(look.example) || (!has_units && is_whole)) {
      memory.push_back(column);
    }
  }
  if (!percents.empty()) names[percents[0]] = "utilization.gpu";
  if (percents.size() > 1) names[percents[1]] = "utilization.memory";
  name_memory(memory, looks, names);
  std::string guess;
  for (const std::string_view name : names) guess.append(guess.empty() ? "" : ",").append(name);
  return guess;
}

}  // namespace rateio::plan::advise::sources
