#include "cli/usage/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "config/cell.h"
#include "wire/json.h"

namespace rateio::cli {
namespace {

using usage::Line;

// Numbers are text too, so that every format has the same digits. An empty one is null.
struct Cell {
  std::string_view column;
  std::string text;
  bool is_label = false;
};

using Row = std::vector<Cell>;

bool has_estimates(const UsageReport& report) {
  return std::ranges::any_of(report.lines,
                             [](const Line& own) { return own.estimated_seconds > 0; });
}

Row row_of(const UsageReport& report, const Line& line, std::optional<Money> dedicated, int places,
           bool shows_estimates) {
  const usage::Grouping& by = report.by;
  const usage::Item& item = line.item;
  const auto money = [&](Money amount) { return usage::to_string(amount, report.decimals); };
  Row row;
  if (by.day) row.emplace_back("day", report.calendar.day_name(line.start));
  if (by.hour) row.emplace_back("hour", report.calendar.time_name(line.start));
  if (by.tenant) row.emplace_back("tenant", item.tenant);
  if (by.space) row.emplace_back("namespace", line.space);
  if (by.model) row.emplace_back("model", item.model);
  const bool has_version = !item.model.empty() && (!report.is_of_cluster || item.version != 0);
  if (by.version) row.emplace_back("version", has_version ? fmt::to_string(item.version) : "");
  if (by.device) row.emplace_back("device", item.device);
  const bool is_by_tenant = by.tenant && row.size() == 1 && !report.is_of_cluster;
  for (Cell& cell : row) cell.is_label = true;
  if (report.is_of_cluster) {
    // Sums of scraped values are no more exact than this.
    const int shown = std::min(places, 6);
    row.emplace_back("card_seconds", fmt::format("{:.{}f}", line.card_seconds, shown));
    row.emplace_back("device_seconds", fmt::format("{:.{}f}", line.device_seconds, shown));
  } else {
    row.emplace_back("requests", std::to_string(line.requests));
    row.emplace_back("refused", std::to_string(line.refused));
    row.emplace_back("device_seconds", fmt::format("{:.{}f}", line.device_seconds, places));
    if (shows_estimates) {
      row.emplace_back("estimated_seconds", fmt::format("{:.{}f}", line.estimated_seconds, places));
    }
    row.emplace_back("memory_gib_hours", fmt::format("{:.{}f}", line.memory_gib_hours, places));
    row.emplace_back("input_tokens", std::to_string(line.input_tokens));
    row.emplace_back("output_tokens", std::to_string(line.output_tokens));
  }
  row.emplace_back("cost", money(line.cost));
  if (!by.has_idle_line()) row.emplace_back("idle_cost", money(line.idle_cost));
  if (is_by_tenant) row.emplace_back("dedicated_cost", dedicated.transform(money).value_or(""));
  return row;
}

std::vector<Row> rows_of(const UsageReport& report, int places) {
  std::vector<Row> rows;
  rows.reserve(report.lines.size());
  const bool shows_estimates = has_estimates(report);
  for (const Line& line : report.lines) {
    std::optional<Money> dedicated;
    const auto found = report.dedicated.find(line.item.tenant);
    if (!line.item.tenant.empty()) {
      dedicated = found != report.dedicated.end() ? found->second : Money{};
    }
    rows.push_back(row_of(report, line, dedicated, places, shows_estimates));
  }
  return rows;
}

Row header_of(const UsageReport& report) {
  Row row = row_of(report, {}, {}, 0, has_estimates(report));
  for (Cell& cell : row) cell.text = cell.column;
  return row;
}

// Enough for a small model that was held for a moment.
constexpr int kExactPlaces = 12;

std::string shortest(const Cell& cell) {
  std::string text = cell.text;
  if (!cell.column.ends_with("_seconds") && cell.column != "memory_gib_hours") return text;
  while (text.ends_with('0') && !text.ends_with(".0")) text.pop_back();
  return text;
}

std::string align(std::span<const Row> rows) {
  const auto width_of = [](const Cell& cell) {
    return static_cast<size_t>(
        std::ranges::count_if(cell.text, [](char c) { return (c & 0xC0) != 0x80; }));
  };
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string out;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      out += i == 0 ? "" : "  ";
      out += row[i].is_label ? row[i].text + padding : padding + row[i].text;
    }
    out += '\n';
  }
  return out;
}

std::string describe_period(const UsageReport& report) {
  const auto [from, to] = report.period;
  const usage::Calendar& calendar = report.calendar;
  if (from == usage::Moment::min()) return "until " + calendar.time_name(to);
  if (to == usage::Moment::max()) return "since " + calendar.time_name(from);
  if (calendar.month_of(from) == report.period) {
    return fmt::format("in {} ({})", calendar.month_name(from), calendar.timezone());
  }
  return fmt::format("from {} until {}", calendar.time_name(from), calendar.time_name(to));
}

}  // namespace

std::string to_json(const UsageReport& report) {
  std::string out = "[";
  for (const Row& row : rows_of(report, kExactPlaces)) {
    out += out.size() == 1 ? "\n  {" : ",\n  {";
    for (const Cell& cell : row) {
      const std::string value = cell.is_label ? wire::to_string({cell.text}) : shortest(cell);
      out += fmt::format("{}\"{}\": {}", &cell == row.data() ? "" : ", ", cell.column,
                         cell.text.empty() ? "null" : value);
    }
    out += '}';
  }
  return out + (report.lines.empty() ? "]\n" : "\n]\n");
}

std::string to_csv(const UsageReport& report) {
  std::vector<Row> rows = rows_of(report, kExactPlaces);
  rows.insert(rows.begin(), header_of(report));
  std::string out;
  for (const Row& row : rows) {
    for (const Cell& cell : row) {
      out += cell.is_label ? config::csv_text(cell.text) : shortest(cell);
      out += &cell == &row.back() ? '\n' : ',';
    }
  }
  return out;
}

std::string to_table(const UsageReport& report) {
  constexpr int kPlaces = 3;
  if (report.lines.empty()) return fmt::format("No usage {}.\n", describe_period(report));
  Line total;
  for (const Line& line : report.lines) total += line;
  Money dedicated;
  for (const auto& [tenant, cost] : report.dedicated) dedicated = dedicated + cost;

  std::vector<Row> rows = rows_of(report, kPlaces);
  for (Row& row : rows) {
    const std::string_view payer = report.by.tenant ? "tenant" : "model";
    for (Cell& cell : row) {
      if (cell.text.empty()) cell.text = cell.column == payer ? "(idle)" : "-";
    }
  }
  rows.insert(rows.begin(), header_of(report));
  for (Cell& cell :
       rows.emplace_back(row_of(report, total, dedicated, kPlaces, has_estimates(report)))) {
    if (cell.is_label) cell.text = &cell == rows.back().data() ? "total" : "";
  }
  std::string out =
      fmt::format("Usage {}, in {}\n\n{}\n", describe_period(report), report.currency, align(rows));
  if (report.is_of_cluster) return out.substr(0, out.size() - 1);
  if (has_estimates(report)) {
    out +=
        "Of device_seconds, estimated_seconds were in upstream servers. That time and its cost are "
        "estimates.\n";
  }
  if (total.cost == Money{} && dedicated == Money{}) {
    return out + "The devices cost nothing. They get a price from price_per_hour.\n";
  }
  return out + fmt::format("Dedicated devices would have cost {} {}.\n",
                           usage::to_string(dedicated, report.decimals), report.currency);
}

}  // namespace rateio::cli
